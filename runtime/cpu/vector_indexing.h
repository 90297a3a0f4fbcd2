#pragma once

#include <cstdint>

namespace cntk::cpu {

/// Vector kernels that pick elements. A `sign` is 1 for the largest and -1 for the smallest.
struct IndexingOps {
  static constexpr int64_t kMostTaps = 32;

  /// result = the sum of weights[t] * rows[t], and of what it held if `adds`.
  void (*weighted_rows)(const float* const* rows, const float* weights, int64_t taps, bool adds, float* result,
                        int64_t count);
  /// result[i] = the sum of weights[t][i] * row[indices[t][i]]. The taps are `stride` apart. A negative index reads 0.
  void (*weighted_columns)(const float* row, const int32_t* indices, const float* weights, int64_t taps, int64_t stride,
                           float* result, int64_t count);

  /// The same for pixels of `width` numbers. An index outside the extent reads 0.
  void (*weighted_pixels)(const float* pixels, int64_t extent, int64_t width, const int64_t* indices,
                          const float* weights, int64_t taps, int64_t stride, float* result, int64_t count);

  /// NaN if there is any.
  float (*extreme)(const float* row, int64_t count, float sign);
  /// The first position of the best number. As in TopK, NaN is the worst.
  int64_t (*best_of_row)(const float* row, int64_t count, float sign);
  /// The same for each column.
  void (*best_of_columns)(const float* first, int64_t stride, int64_t rows, int64_t columns, float sign, float* values,
                          int64_t* positions);
  /// The first position from `begin` on whose number is better than `limit`, or `count`.
  int64_t (*next_better)(const float* row, int64_t begin, int64_t count, float sign, float limit);
};

const IndexingOps& indexing_ops();

}  // namespace cntk::cpu
