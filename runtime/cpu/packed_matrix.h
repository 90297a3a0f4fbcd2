#pragma once

#include "base/tensor.h"
#include "cpu/gemm_f32.h"

namespace cntk::cpu {

/// A matrix [depth, columns] stored as panels of a few vectors' width, so that a product reads it in order.
/// Unlike oneDNN's, the product takes any number of rows with no preparation: texts, utterances, packed batches of
/// sequences and the shrinking batch of a recurrence have a new one almost every call.
struct Panels {
  struct Operands {
    const float* x;
    int64_t x_stride;
    float* result;
    int64_t result_stride;
    int64_t rows;
    const float* residual = nullptr;  ///< laid out like the result
    Activation activation = {};
    /// In place of x: each row is made of equal runs, which begin at these offsets from its origin.
    const float* const* origins = nullptr;
    std::span<const int64_t> runs = {};
    int64_t skipped = 0;  ///< is added to each of those offsets
    /// Takes the last panel first. Doing so in every other call finds in the cache what the call before read last.
    bool backwards = false;
    /// Stops short of the matrix's last rows.
    int64_t depth_limit = INT64_MAX;
  };

  static int64_t width() { return gemm_ops().panel_width; }
  static int64_t floats_for(int64_t depth, int64_t columns) { return depth * round_up(columns, vector_ops().lanes); }
  int64_t count() const { return ceil_div(columns, width()); }
  /// Row `top` of the panel that begins at `column`.
  float* slice_at(int64_t column, int64_t top) const;

  /// Fills up to `count` columns, from `first` on, with those of a matrix of which either stride is 1.
  void pack(const float* matrix, int64_t row_stride, int64_t column_stride, int64_t first = 0,
            int64_t count = INT64_MAX) const;
  /// result = x * matrix + bias + residual, for the columns of panels [first, last).
  void multiply(const Operands& operands, int64_t first, int64_t last) const;

  float* data;
  int64_t depth;
  int64_t columns;
  const float* bias = nullptr;  ///< padded to whole vectors
};

}  // namespace cntk::cpu
