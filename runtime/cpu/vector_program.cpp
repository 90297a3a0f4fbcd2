#include "cpu/vector_program.h"

#include <algorithm>

#include "cpu/typed_loops.h"

namespace cntk::cpu {
namespace {

/// An instruction's loop and the instructions that it reads. Inputs, constants and what another loop does have none.
struct Step {
  VectorOps::Function function = nullptr;
  std::vector<int> operands;
};

/// One loop for an instruction and its operand `inner`, if there is one.
Step joined(const Expression& code, const Instruction& outer, int inner) {
  const Instruction& first = code.code[inner];
  const auto [a, b] = std::pair(first.args[0], first.args[1]);
  const auto [from, to] = std::pair(computed_as(first.type), computed_as(outer.type));
  if (outer.fn == Fn::cast) return {comparing_loop(first.fn, from, to), {a, b}};
  if (from != DType::f32) return {};
  if (outer.fn == Fn::select && first.fn == Fn::less && outer.args[0] == inner) {
    if (outer.args[2] == a) return {choosing_loop(false), {a, b, outer.args[1]}};
    if (outer.args[1] == b) return {choosing_loop(true), {a, b, outer.args[2]}};
  }
  if (outer.args[0] == inner) return {chained_loop(first.fn, outer.fn), {a, b, outer.args[1]}};
  const bool commutes = outer.fn == Fn::add || outer.fn == Fn::mul;
  return commutes ? Step{chained_loop(first.fn, outer.fn), {a, b, outer.args[0]}} : Step{};
}

std::vector<Step> steps_of(const Expression& code) {
  const auto type_of = [&](int instruction) { return computed_as(code.code[instruction].type); };
  std::vector<Step> steps(code.code.size());
  std::vector<int> readers(code.code.size());
  for (const int result : code.results) ++readers[result];
  for (int i = 0; i < std::ssize(steps); ++i) {
    const auto& [fn, type, args, number] = code.code[i];
    if (fn == Fn::input || fn == Fn::constant) continue;
    steps[i] = {fn == Fn::cast ? cast_loop(type_of(args[0]), type_of(i)) : loop_of(fn, type_of(i)),
                {args.begin(), args.begin() + info_of(fn).operands}};
    for (const int operand : steps[i].operands) ++readers[operand];
  }
  for (int i = 0; i < std::ssize(steps); ++i) {
    for (const int inner : std::vector(steps[i].operands)) {
      // A step that is two already has three operands, or is a cast.
      if (readers[inner] != 1 || steps[inner].operands.size() != 2) continue;
      // A result that is written meanwhile may take the memory of an operand.
      if (std::ranges::any_of(code.results, [&](int result) { return result > inner && result < i; })) continue;
      Step both = joined(code, code.code[i], inner);
      if (both.function == nullptr) continue;
      steps[i] = std::move(both);
      steps[inner] = {};
      break;
    }
  }
  return steps;
}

}  // namespace

bool VectorProgram::can_run(const Expression& code) {
  return code.code.size() + code.results.size() <= kMaxPlaces / 2 &&
         std::ranges::all_of(code.code, has_loops, &Instruction::type);
}

VectorProgram::VectorProgram(const Expression& code, std::span<const DType> operands)
    : first_register_(static_cast<int>(operands.size() + code.results.size())) {
  const auto type_of = [&](int instruction) { return computed_as(code.code[instruction].type); };
  size_t widest = 1;
  for (const DType type : operands) widest = std::max(widest, size_of(computed_as(type)));
  for (int i = 0; i < std::ssize(code.code); ++i) widest = std::max(widest, size_of(type_of(i)));
  if (widest > sizeof(float)) run_floats_ *= 2;
  if (widest == 1) longest_ *= sizeof(float);
  const std::vector<Step> steps = steps_of(code);
  std::vector<int> last_reader(code.code.size(), -1);
  for (int i = 0; i < std::ssize(steps); ++i) {
    for (const int operand : steps[i].operands) last_reader[operand] = i;
  }
  std::vector<int> place_of(code.code.size());
  std::vector<int> free_registers;
  const auto place_for = [&](int instruction) {
    if (const auto result = std::ranges::find(code.results, instruction); result != code.results.end())
      return static_cast<int>(operands.size() + (result - code.results.begin()));
    if (free_registers.empty()) return first_register_ + registers_++;
    const int place = free_registers.back();
    free_registers.pop_back();
    return place;
  };
  for (int i = 0; i < std::ssize(code.code); ++i) {
    const auto& [fn, type, args, number] = code.code[i];
    if (fn == Fn::constant) {
      constants_.push_back({place_of[i] = first_register_ + registers_++, type_of(i), number});
      continue;
    }
    if (fn == Fn::input && computed_as(operands[args[0]]) == type_of(i)) {
      place_of[i] = args[0];
      continue;
    }
    if (fn != Fn::input && steps[i].operands.empty()) continue;
    const bool converts = fn == Fn::input || fn == Fn::cast;
    VectorCall call{fn == Fn::input ? cast_loop(computed_as(operands[args[0]]), type_of(i)) : steps[i].function};
    call.operands.fill(fn == Fn::input ? args[0] : place_of[steps[i].operands[0]]);
    // A cast changes the spacing of the elements, so it can't take its operand's register.
    if (converts) call.result = place_for(i);
    for (size_t k = 0; k < steps[i].operands.size(); ++k) {
      const int operand = steps[i].operands[k];
      call.operands[k] = place_of[operand];
      if (last_reader[operand] == i && place_of[operand] >= first_register_ && code.code[operand].fn != Fn::constant) {
        free_registers.push_back(place_of[operand]);
        last_reader[operand] = -1;
      }
    }
    if (!converts) call.result = place_for(i);
    place_of[i] = call.result;
    calls_.push_back(call);
  }
  for (size_t i = 0; i < code.results.size(); ++i) {
    const int from = place_of[code.results[i]];
    const auto to = static_cast<int>(operands.size() + i);
    const DType type = type_of(code.results[i]);
    if (from != to) calls_.push_back({cast_loop(type, type), {from, from, from}, to});
  }
}

void VectorProgram::start(Places& places, float* registers, int64_t longest) const {
  for (int i = 0; i < registers_; ++i) places[first_register_ + i] = registers + i * run_floats_;
  for (const auto& [place, type, number] : constants_) {
    if (type == DType::f32) {
      std::fill_n(places[place], std::min(longest, longest_), static_cast<float>(number));
    } else {
      convert(&number, DType::f64, 0, places[place], type, 1, std::min(longest, longest_));
    }
  }
}

void VectorProgram::run(const Places& places, int64_t count) const {
  for (int64_t step = 0; step < step_count(); ++step) run_step(step, places, count);
}

}  // namespace cntk::cpu
