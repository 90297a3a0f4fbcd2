#pragma once

#include "graph/expression.h"

namespace cntk::cpu {

/// One tile of c = start + a * b, where b is a packed panel: for each of `depth` rows, whole vectors side by side.
struct ProductTile {
  const float* a;
  int64_t a_stride;
  const float* b;
  float* c;
  int64_t c_stride;
  int64_t rows, depth, columns;
  const float* bias;    ///< padded like the panel; may be null
  const float* addend;  ///< laid out like c; may be null
  bool relu;
};

/// The vector kernels, compiled for each instruction set. None needs aligned memory or touches any beyond `count`.
struct VectorOps {
  using Function = void (*)(const float* a, const float* b, const float* c, float* result, int64_t count);

  const char* instruction_set;
  int64_t lanes;
  int64_t panel_width;  ///< the most columns in a tile

  /// The result may be one of the operands.
  Function (*function)(Fn fn);
  void (*multiply)(const ProductTile& tile);
  /// result = start + factor * row
  void (*add_scaled)(const float* start, float factor, const float* row, float* result, int64_t count);
  float (*sum)(const float* row, int64_t count);
  void (*softmax)(const float* row, float* result, int64_t count, bool logarithm);
};

/// The best that this processor can run.
const VectorOps& vector_ops();

/// For the functions that have no vector form.
VectorOps::Function scalar_loop(Fn fn);

}  // namespace cntk::cpu
