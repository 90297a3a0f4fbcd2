#include "cpu/vector_program.h"

#include <algorithm>

namespace cntk::cpu {
namespace {

void copy_run(const float* from, const float* /*unused*/, const float* /*unused*/, float* to, int64_t count) {
  std::copy_n(from, count, to);
}

/// Whether the instruction gives the same number when its bytes are held as floats, which neither wrap nor truncate.
bool is_exact_in_floats(const Expression& code, const Instruction& step) {
  if (!VectorProgram::holds(step.type)) return false;
  if (step.type == DType::f32 || step.fn == Fn::input || step.fn == Fn::constant) return true;
  if (step.fn == Fn::cast) return step.type == DType::boolean || code.code[step.args[0]].type == DType::f32;
  return step.fn == Fn::select || step.fn == Fn::min || step.fn == Fn::max || step.fn == Fn::equal ||
         (step.fn == Fn::mul && step.type == DType::boolean);
}

VectorOps::Function function_for(const Instruction& step) {
  if (step.fn != Fn::cast) return vector_ops().function(step.fn);
  return step.type == DType::f32 ? copy_run : vector_ops().cast(step.type);
}

}  // namespace

bool VectorProgram::can_run(const Expression& code) {
  return code.code.size() + code.results.size() <= kMaxPlaces / 2 &&
         std::ranges::all_of(code.code, [&](const Instruction& step) { return is_exact_in_floats(code, step); });
}

VectorProgram::VectorProgram(const Expression& code, size_t operands)
    : first_register_(static_cast<int>(operands + code.results.size())) {
  std::vector<int> last_reader(code.code.size(), -1);
  for (int i = 0; i < std::ssize(code.code); ++i) {
    for (int k = 0; k < info_of(code.code[i].fn).operands; ++k) last_reader[code.code[i].args[k]] = i;
  }
  std::vector<int> place_of(code.code.size());
  std::vector<int> free_registers;
  for (int i = 0; i < std::ssize(code.code); ++i) {
    const Instruction& instruction = code.code[i];
    if (instruction.fn == Fn::input) {
      place_of[i] = instruction.args[0];
      continue;
    }
    if (instruction.fn == Fn::constant) {
      constants_.emplace_back(place_of[i] = first_register_ + registers_++, instruction.number);
      continue;
    }
    VectorCall step{function_for(instruction)};
    step.operands.fill(place_of[instruction.args[0]]);
    for (int k = 0; k < info_of(instruction.fn).operands; ++k) {
      const int argument = instruction.args[k];
      step.operands[k] = place_of[argument];
      if (last_reader[argument] == i && place_of[argument] >= first_register_ &&
          code.code[argument].fn != Fn::constant) {
        free_registers.push_back(place_of[argument]);
        last_reader[argument] = -1;
      }
    }
    if (const auto result = std::ranges::find(code.results, i); result != code.results.end()) {
      step.result = static_cast<int>(operands + (result - code.results.begin()));
    } else {
      if (free_registers.empty()) free_registers.push_back(first_register_ + registers_++);
      step.result = free_registers.back();
      free_registers.pop_back();
    }
    place_of[i] = step.result;
    calls_.push_back(step);
  }
  for (size_t i = 0; i < code.results.size(); ++i) {
    const int from = place_of[code.results[i]];
    const auto to = static_cast<int>(operands + i);
    if (from != to) calls_.push_back({copy_run, {from, from, from}, to});
  }
}

void VectorProgram::start(Places& places, float* registers, int64_t longest) const {
  for (int i = 0; i < registers_; ++i) places[first_register_ + i] = registers + i * kRun;
  for (const auto& [place, number] : constants_) std::fill_n(places[place], std::min(longest, kRun), number);
}

void VectorProgram::run(const Places& places, int64_t count) const {
  for (const auto& [function, operands, result] : calls_) {
    function(places[operands[0]], places[operands[1]], places[operands[2]], places[result], count);
  }
}

}  // namespace cntk::cpu
