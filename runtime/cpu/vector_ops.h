#pragma once

#include <limits>

#include "graph/expression.h"

// The vector kernels, compiled for each instruction set. Each table is the best that this processor can run.
// No kernel needs aligned memory, or touches any beyond its counts.
namespace cntk::cpu {

/// Kernels on runs of numbers. The result may be one of the operands.
struct VectorOps {
  using Function = void (*)(const float* a, const float* b, const float* c, float* result, int64_t count);

  const char* instruction_set;
  int64_t lanes;

  Function (*function)(Fn fn);
  /// result = start + factor * row
  void (*add_scaled)(const float* start, float factor, const float* row, float* result, int64_t count);
  void (*scale)(float* row, float factor, int64_t count);
  float (*sum)(const float* row, int64_t count);
  /// Adds each column of a matrix to its total, or keeps the largest in the total. NaN is the largest.
  void (*reduce_columns)(const float* matrix, int64_t stride, int64_t rows, int64_t columns, bool takes_maximum,
                         double* totals);
  /// Adds each column's distances from its origin to `sums`, and their squares to `squares`.
  void (*add_moments)(const float* matrix, int64_t rows, int64_t columns, const float* origins, double* sums,
                      double* squares);
  /// result = (matrix - centers) * factors + shifts, with a number of each for a column.
  void (*rescale_columns)(const float* matrix, int64_t rows, int64_t columns, const float* centers,
                          const float* factors, const float* shifts, float* result);
  /// Takes softmax(factor * scores + mask) in place, but for the division: it returns the divisor, which is 0 if every
  /// score is minus infinity. The mask may be null. Where it is `hidden` or less, it replaces the score.
  float (*unscaled_softmax)(float* scores, float factor, const float* mask, float hidden, int64_t count);
  /// Multiplies in place. A factor of 0 gives 0, even for NaN.
  void (*apply_factors)(float* row, const float* factors, int64_t count);
  /// Widens [low, high] to take in the row.
  void (*extend_range)(const float* row, int64_t count, float& low, float& high);
};

const VectorOps& vector_ops();

/// For the functions that have no vector form.
VectorOps::Function scalar_loop(Fn fn);

/// The last step of a layer.
struct Activation {
  Activation() = default;
  explicit Activation(std::optional<Fn> fn)
      : clips(fn == Fn::relu || fn == Fn::relu6),
        ceiling(fn == Fn::relu6 ? 6 : std::numeric_limits<float>::infinity()),
        other(fn && !clips ? vector_ops().function(*fn) : nullptr) {}

  /// Applies one that does not clip, to results that have been stored.
  void finish(float* results, int64_t stride, int64_t rows, int64_t columns) const {
    if (other == nullptr) return;
    // Rows that lie side by side are one run.
    if (stride == columns) return other(results, results, results, results, rows * columns);
    for (; rows > 0; --rows, results += stride) other(results, results, results, results, columns);
  }

  bool clips = false;  ///< between 0 and the ceiling, which is cheap enough to do in registers
  float ceiling = 0;
  VectorOps::Function other = nullptr;
};

}  // namespace cntk::cpu
