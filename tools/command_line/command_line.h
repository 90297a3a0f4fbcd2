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

/// The options that are added next come under this title in the help.
inline CLI::App& group(CLI::App& app, const std::string& title) {
  app.option_defaults()->group(title);
  return app;
}

/// An option whose words stand for values.
template <class T>
void add_choice(CLI::App& app, const std::string& name, T& target,
                const std::vector<std::pair<std::string, T>>& choices, const std::string& help) {
  const auto choose = [&target, choices](const std::string& word) {
    target = std::ranges::find(choices, word, &std::pair<std::string, T>::first)->second;
  };
  std::vector<std::string> words;
  words.reserve(choices.size());
  for (const auto& choice : choices) words.push_back(choice.first);
  app.add_option_function<std::string>(name, choose, help)->check(CLI::IsMember(words))->type_name("");
}

/// Keeps the first of each.
void drop_repeats(std::vector<std::string>& names);

}  // namespace cntk
