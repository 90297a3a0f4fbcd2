#pragma once

#include "cpu/packed_matrix.h"

namespace cntk::cpu {

/// One panel of a BlockQuantizedDense's weights.
struct BlockPanel {
  const uint32_t* codes;
  const float* scales;
  const float* zeros;  ///< or null, if all are `zero`
  float zero;
  int64_t bits, depth, block;
};

/// Operands stay in float32, so the results are those of the widened weights, but for rounding.
struct BlockOps {
  /// With more rows, it is faster to widen the weights once for all.
  static constexpr int64_t kFewRows = 6;

  /// Writes a row as multiply() reads it, in depth + depth / block numbers. Returns false if it can't be read so.
  bool (*prepare)(const BlockPanel& panel, const float* row, float* prepared);
  /// Sums are [rows, kPanelColumns].
  void (*multiply)(const BlockPanel& panel, const float* prepared, int64_t rows, float* sums);
  /// Fills the matrix, which has the panel's columns, with the rows from `top` on. Both are whole words.
  void (*widen)(const BlockPanel& panel, int64_t top, const Panels& matrix);
};

const BlockOps& block_ops();

}  // namespace cntk::cpu
