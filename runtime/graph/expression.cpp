#include "graph/expression.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace cntk {
namespace {

#define CNTK_DESCRIBE(name, operands, integers, ...) FnInfo{#name, operands, integers, #__VA_ARGS__},
constexpr std::array kFunctions{FnInfo{"input", 0, true, ""}, FnInfo{"constant", 0, true, ""},
                                FnInfo{"cast", 1, true, "a"}, CNTK_SCALAR_FUNCTIONS(CNTK_DESCRIBE)};
#undef CNTK_DESCRIBE

}  // namespace

const FnInfo& info_of(Fn fn) { return kFunctions.at(static_cast<size_t>(fn)); }

std::optional<Fn> find_function(std::string_view name) {
  const auto* found = std::ranges::find(kFunctions, name, &FnInfo::name);
  if (found == kFunctions.end()) return std::nullopt;
  return static_cast<Fn>(found - kFunctions.begin());
}

int Expression::append(const Instruction& instruction) {
  const auto position = std::ranges::find(code, instruction) - code.begin();
  if (position == std::ssize(code)) code.push_back(instruction);
  return static_cast<int>(position);
}

std::vector<int> Expression::inline_call(const Expression& other, const std::vector<int>& operands) {
  std::vector<int> positions;
  for (Instruction instruction : other.code) {
    if (instruction.fn == Fn::input) {
      const int operand = operands.at(instruction.args[0]);
      const bool same_type = code[operand].type == instruction.type;
      positions.push_back(same_type ? operand : append({Fn::cast, instruction.type, {operand}}));
      continue;
    }
    for (int i = 0; i < info_of(instruction.fn).operands; ++i) instruction.args[i] = positions[instruction.args[i]];
    positions.push_back(append(instruction));
  }
  std::vector<int> inlined;
  inlined.reserve(other.results.size());
  for (const int result : other.results) inlined.push_back(positions[result]);
  return inlined;
}

Expression Expression::copy(DType type) { return {{{Fn::input, computed_as(type)}}, {0}}; }

std::string Expression::to_string() const {
  std::vector<std::string> steps;
  for (const Instruction& instruction : code) {
    const FnInfo& info = info_of(instruction.fn);
    std::vector<std::string> args;
    if (instruction.fn == Fn::input) args.push_back(std::to_string(instruction.args[0]));
    if (instruction.fn == Fn::constant) args.push_back(format("{}", instruction.number));
    for (int i = 0; i < info.operands; ++i) args.push_back(format("t{}", instruction.args[i]));
    steps.push_back(format("t{}={}({})", steps.size(), info.name, join(args, ",")));
  }
  for (const int result : results) steps.push_back(format("->t{}", result));
  return "{" + join(steps, " ") + "}";
}

}  // namespace cntk
