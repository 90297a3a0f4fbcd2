#include "cpu/vector_program.h"

#include <algorithm>

#include "cpu/typed_loops.h"

namespace cntk::cpu {

bool VectorProgram::can_run(const Expression& code) {
  return code.code.size() + code.results.size() <= kMaxPlaces / 2 &&
         std::ranges::all_of(code.code, has_loops, &Instruction::type);
}

VectorProgram::VectorProgram(const Expression& code, std::span<const DType> operands)
    : first_register_(static_cast<int>(operands.size() + code.results.size())) {
  const auto type_of = [&](int instruction) { return computed_as(code.code[instruction].type); };
  const auto is_wide = [](DType type) { return size_of(type) > sizeof(float); };
  if (std::ranges::any_of(operands, is_wide) || std::ranges::any_of(code.code, is_wide, &Instruction::type))
    run_floats_ *= 2;
  std::vector<int> last_reader(code.code.size(), -1);
  for (int i = 0; i < std::ssize(code.code); ++i) {
    for (int k = 0; k < info_of(code.code[i].fn).operands; ++k) last_reader[code.code[i].args[k]] = i;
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
    const DType given = fn == Fn::input ? computed_as(operands[args[0]]) : type_of(args[0]);
    if (fn == Fn::input && given == type_of(i)) {
      place_of[i] = args[0];
      continue;
    }
    const bool converts = fn == Fn::input || fn == Fn::cast;
    VectorCall call{converts ? cast_loop(given, type_of(i)) : loop_of(fn, type_of(i))};
    call.operands.fill(fn == Fn::input ? args[0] : place_of[args[0]]);
    // A cast changes the spacing of the elements, so it can't take its operand's register.
    if (converts) call.result = place_for(i);
    for (int k = 0; k < info_of(fn).operands; ++k) {
      call.operands[k] = place_of[args[k]];
      if (last_reader[args[k]] == i && place_of[args[k]] >= first_register_ && code.code[args[k]].fn != Fn::constant) {
        free_registers.push_back(place_of[args[k]]);
        last_reader[args[k]] = -1;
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
      std::fill_n(places[place], std::min(longest, kRun), static_cast<float>(number));
    } else {
      convert(&number, DType::f64, 0, places[place], type, 1, std::min(longest, kRun));
    }
  }
}

void VectorProgram::run(const Places& places, int64_t count) const {
  for (int64_t step = 0; step < step_count(); ++step) run_step(step, places, count);
}

}  // namespace cntk::cpu
