#pragma once

#include "cpu/packed_matrix.h"

namespace cntk::cpu {

/// One panel of a BlockQuantizedDense's weights. The next follows it in memory.
struct BlockPanel {
  const uint32_t* codes;
  const float* scales;
  const float* zeros;  ///< or null, if all are `zero`
  float zero;
  int64_t depth, block;
};

/// Multiplies codes as integers. For that, each 32 numbers of a row are written in fixed point, with one scale.
struct FixedPointOps {
  /// With more rows, it is faster to widen the weights once for all.
  int64_t most_rows;
  int64_t (*row_bytes)(int64_t depth, int64_t block);
  /// Writes a row as multiply() reads it, for any panel of the layer. Returns false if fixed point doesn't suit it.
  bool (*prepare)(const BlockPanel& panel, const float* row, std::byte* prepared);
  /// Sums are [rows, kPanelColumns].
  void (*multiply)(const BlockPanel& panel, const std::byte* prepared, int64_t rows, float* sums);
};

struct BlockOps {
  /// Keeps 24 bits of the operand, as float32 does.
  FixedPointOps exact;
  /// Rounds it to 8 bits.
  FixedPointOps int8;
  /// Fills the matrix, which has the panel's columns, with the rows from `top` on. Both are whole words.
  void (*widen)(const BlockPanel& panel, int64_t top, const Panels& matrix);
};

const BlockOps& block_ops(int64_t bits);

}  // namespace cntk::cpu
