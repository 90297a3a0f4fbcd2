#pragma once

#include <span>

#include "cpu/vector_ops.h"

namespace cntk::cpu {

/// An expression as a list of vector kernels, which pass short runs to each other through the first-level cache.
/// Each run is in its instruction's own type, whatever the type of the pointer; halves are held as float32.
class VectorProgram {
 public:
  /// The longest run that any program takes.
  static constexpr int64_t kRun = 512;
  static constexpr size_t kMaxPlaces = 512;

  static bool can_run(const Expression& code);
  VectorProgram(const Expression& code, std::span<const DType> operands);
  /// For operands in float32.
  VectorProgram(const Expression& code, size_t operands) : VectorProgram(code, std::vector(operands, DType::f32)) {}

  /// Where a run finds its operands, and then its results, and then its own registers.
  using Places = std::array<float*, kMaxPlaces>;

  /// One that has only bytes takes more.
  int64_t longest() const { return longest_; }
  /// The room of a run of the widest type that it has.
  int64_t run_floats() const { return run_floats_; }
  /// The floats that start() needs.
  int64_t register_floats() const { return registers_ * run_floats_; }
  /// Points `places` at the registers, and fills in the constants for runs of up to `longest`.
  void start(Places& places, float* registers, int64_t longest) const;
  void run(const Places& places, int64_t count) const;
  /// The same, a kernel at a time.
  int64_t step_count() const { return std::ssize(calls_); }
  void run_step(int64_t step, const Places& places, int64_t count) const {
    const auto& [function, operands, result] = calls_[step];
    function(places[operands[0]], places[operands[1]], places[operands[2]], places[result], count);
  }

 private:
  struct VectorCall {
    VectorOps::Function function;
    std::array<int, 3> operands;
    int result;
  };
  struct Constant {
    int place;
    DType type;
    double number;
  };

  std::vector<VectorCall> calls_;
  std::vector<Constant> constants_;
  int first_register_;
  int registers_ = 0;
  int64_t run_floats_ = kRun;
  int64_t longest_ = kRun;
};

}  // namespace cntk::cpu
