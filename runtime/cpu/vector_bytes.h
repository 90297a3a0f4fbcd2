#pragma once

#include <span>

#include "cpu/vector_ops.h"

namespace cntk::cpu {

/// One tile of a product of uint8 rows and a packed panel of int8 weights, summed exactly in int32.
/// The panel has, for each four of its rows, whole vectors of columns side by side, with those four bytes in a lane.
/// What is given for each column is padded to whole vectors too.
struct ByteTile {
  /// Each row of a is runs of `quads` times four bytes, which begin at these offsets from its origin.
  const uint8_t* const* origins;
  std::span<const int64_t> runs;
  int32_t a_zero;
  float a_scale;
  const int32_t* row_sums;  ///< of a; null if all of `b_zeros` are 0

  const int8_t* b;
  const int32_t* b_zeros;
  const int32_t* column_sums;  ///< of b - b_zeros
  const float* b_scales;
  const float* bias;
  const int8_t* next_b;  ///< is fetched into the cache meanwhile

  int64_t rows, quads, columns;
  const float* addend;  ///< laid out like the result; may be null
  Activation activation;

  /// One of the two is null.
  float* reals;
  uint8_t* bytes;
  int64_t result_stride;
  float result_scale;
  int32_t result_zero;
};

/// The vector kernels on 8-bit integers, which are int8 if `is_signed`.
struct ByteOps {
  int64_t lanes;
  int64_t panel_width;  ///< the most columns in a tile

  void (*widen)(const uint8_t* from, bool is_signed, float* to, int64_t count);
  /// round(from / scale) + zero, saturating.
  void (*quantize)(const float* from, float scale, int32_t zero, bool is_signed, uint8_t* to, int64_t count);
  int32_t (*sum)(const uint8_t* row, int64_t count);
  void (*multiply)(const ByteTile& tile);
};

const ByteOps& byte_ops();

}  // namespace cntk::cpu
