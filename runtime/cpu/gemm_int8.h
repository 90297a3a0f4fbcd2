#pragma once

#include <span>

#include "cpu/vector_epilogue.h"

namespace cntk::cpu {

/// The products of such a pair of weights with any two bytes have a sum that fits in int16.
constexpr int kLargestSmallPair = INT16_MAX / UINT8_MAX;

/// Without a dot product of bytes, the quick multiplication saturates unless all pairs are small. Few weights are in a
/// large one, so those are taken out of a panel, and multiplied afterwards as vectors of their own.
struct LargeWeights {
  const int32_t* starts;  ///< for each vector of the panel's columns, its first entry; and then the end
  const int64_t* places;  ///< for each entry, the offset of its four bytes from a row's origin
  const int8_t* vectors;
};

/// One tile of a product of uint8 rows and a packed panel of int8 weights, summed exactly in int32.
/// The panel has, for each four of its rows, whole vectors of columns side by side, with those four bytes in a lane.
struct ByteTile {
  /// Each row of a is runs of `quads` times four bytes, which begin at these offsets from its origin.
  const uint8_t* const* origins;
  std::span<const int64_t> runs;
  const int32_t* row_sums;  ///< of a; null if all of the weights' zeros are 0

  const int8_t* b;
  const int8_t* next_b;  ///< is fetched into the cache meanwhile
  /// Neither pair in any lane of b adds up to more than kLargestSmallPair, or to less than its negative.
  bool has_small_pairs;
  LargeWeights large;  ///< counts only then

  int64_t first_row, rows, quads, first_column, columns;
  const Epilogue* epilogue;
};

/// The vector kernels on 8-bit integers, which are int8 if `is_signed`.
struct ByteOps {
  int64_t lanes;
  int64_t panel_width;   ///< the most columns in a tile
  bool has_dot_product;  ///< an instruction sums products of bytes exactly, as VNNI's does

  /// round(from / scale) + zero, saturating.
  void (*quantize)(const float* from, float scale, int32_t zero, bool is_signed, uint8_t* to, int64_t count);
  /// QuantizedAdd, with its three scales and zeros.
  void (*add)(const uint8_t* a, const uint8_t* b, const float* scales, const float* zeros, uint8_t* to, int64_t count);
  int32_t (*sum)(const uint8_t* row, int64_t count);
  void (*multiply)(const ByteTile& tile);
};

const ByteOps& byte_ops();

}  // namespace cntk::cpu
