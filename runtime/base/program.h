// How each of the programs ends.
#pragma once

#include <functional>
#include <string>

namespace cntk {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

/// The body of main(). Returns the status that `work` does, or tells `report` what it threw and returns kFailed.
/// A closed pipe or a limit on the size of files fails the write that meets it, rather than ending the process unheard.
/// No file that the program reads is replaced; see base/inputs.h.
/// `memory_advice` follows the message if memory has run out.
int run_program(const std::function<int()>& work, const std::function<void(const std::string&)>& report,
                std::string_view memory_advice = {});

}  // namespace cntk
