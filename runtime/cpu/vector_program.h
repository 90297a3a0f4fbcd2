#pragma once

#include "cpu/vector_ops.h"

namespace cntk::cpu {

/// A float32 expression as a list of vector kernels, which pass short runs to each other through the first-level cache.
class VectorProgram {
 public:
  /// The longest run.
  static constexpr int64_t kRun = 512;
  static constexpr size_t kMaxPlaces = 512;

  /// Bytes are held as floats too. Their operands must already have the type that reads them.
  static bool holds(DType type) { return type == DType::f32 || size_of(type) == 1; }
  static bool can_run(const Expression& code);
  VectorProgram(const Expression& code, size_t operands);

  /// Where a run finds its operands, and then its results, and then its own registers.
  using Places = std::array<float*, kMaxPlaces>;

  /// The floats that start() needs.
  int64_t register_floats() const { return registers_ * kRun; }
  /// Points `places` at the registers, and fills in the constants for runs of up to `longest`.
  void start(Places& places, float* registers, int64_t longest) const;
  void run(const Places& places, int64_t count) const;

 private:
  struct VectorCall {
    VectorOps::Function function;
    std::array<int, 3> operands;
    int result;
  };

  std::vector<VectorCall> calls_;
  std::vector<std::pair<int, float>> constants_;
  int first_register_;
  int registers_ = 0;
};

}  // namespace cntk::cpu
