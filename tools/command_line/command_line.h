// What the command lines of cntk-eval and cntk-convert have in common.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace cntk {

/// Gives `app` the help's style and ending, and --version, which prints its name and then what `describe` gives.
void introduce(CLI::App& app, const std::string& examples, const std::function<std::string()>& describe);

/// Parses, and then calls `check`, which throws CLI11's errors. Returns the exit status if the command line was all
/// there was to do, or was wrong.
std::optional<int> parse(CLI::App& app, int argc, const char* const* argv, const std::function<void()>& check);

/// Keeps the first of each.
void drop_repeats(std::vector<std::string>& names);

}  // namespace cntk
