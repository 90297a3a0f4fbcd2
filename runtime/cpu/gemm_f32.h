#pragma once

#include <span>

#include "cpu/vector_ops.h"

namespace cntk::cpu {

inline constexpr std::array<int64_t, 1> kOneRun{0};

/// One tile of c = bias + addend + a * b, where b is a packed panel: for each row, whole vectors side by side.
struct GemmTile {
  const float* a;
  int64_t a_stride;
  const float* const* origins;  ///< if given, where each row begins instead
  /// A row is runs of `depth` numbers, each `skipped` after one of these offsets.
  std::span<const int64_t> runs = kOneRun;
  int64_t skipped;
  const float* b;
  float* c;
  int64_t c_stride;
  int64_t rows, depth, columns;
  const float* bias;    ///< padded like the panel; may be null
  const float* addend;  ///< laid out like c; may be null
  Activation activation;
  const float* next_b;  ///< is fetched into the cache meanwhile
};

/// The vector kernels on matrices. Strides are those of rows.
struct GemmOps {
  int64_t panel_width;  ///< the most columns in a tile

  void (*multiply)(const GemmTile& tile);
  /// result = matrix * vector
  void (*times_vector)(const float* matrix, int64_t stride, int64_t rows, int64_t columns, const float* vector,
                       float* result);
  /// result = factor * vector * matrix
  void (*vector_times)(const float* matrix, int64_t stride, int64_t rows, int64_t columns, const float* vector,
                       float factor, float* result);
};

const GemmOps& gemm_ops();

}  // namespace cntk::cpu
