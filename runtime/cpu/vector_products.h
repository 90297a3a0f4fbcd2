#pragma once

#include "cpu/vector_ops.h"

namespace cntk::cpu {

/// One tile of c = bias + addend + a * b, where b is a packed panel: for each row, whole vectors side by side.
struct ProductTile {
  const float* a;
  /// If given, row r of a is `tap_count` runs of `depth`, which begin `tap_offset` after taps[r * a_stride + t].
  const float* const* taps;
  int64_t a_stride, tap_count, tap_offset;
  const float* b;
  float* c;
  int64_t c_stride;
  int64_t rows, depth, columns;
  const float* bias;    ///< padded like the panel; may be null
  const float* addend;  ///< laid out like c; may be null
  Activation activation;
  const float* next_b;  ///< is fetched into the cache meanwhile
};

/// Pixels of a convolution in which each channel has a filter of its own.
struct DepthwiseTile {
  const float* const* taps;  ///< [pixels, tap_count], each to a run of channels
  const float* weights;      ///< [tap_count, channels]
  const float* bias;
  const float* addend;  ///< laid out like the result; may be null
  float* result;
  int64_t pixels, tap_count, channels;
  Activation activation;
};

/// The vector kernels on matrices. Strides are those of rows.
struct ProductOps {
  int64_t panel_width;  ///< the most columns in a tile

  void (*multiply)(const ProductTile& tile);
  void (*depthwise)(const DepthwiseTile& tile);
  void (*copy)(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows, int64_t columns);
  /// `from` has the rows and columns.
  void (*transpose)(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows,
                    int64_t columns);
  /// result = matrix * vector
  void (*times_vector)(const float* matrix, int64_t stride, int64_t rows, int64_t columns, const float* vector,
                       float* result);
  /// result = factor * vector * matrix
  void (*vector_times)(const float* matrix, int64_t stride, int64_t rows, int64_t columns, const float* vector,
                       float factor, float* result);
};

const ProductOps& product_ops();

}  // namespace cntk::cpu
