#pragma once

#include "cpu/vector_ops.h"

namespace cntk::cpu {

/// What turns the sums of a layer in a narrow type into its results. What is given for each column is padded to whole
/// vectors.
struct Epilogue {
  /// For sums of products of bytes, which are int32. Without scales, the sums are float32.
  const float* scales = nullptr;
  float operand_scale = 1;
  int32_t operand_zero = 0;
  const int32_t* column_sums = nullptr;  ///< of the weights, less their zeros
  const int32_t* weight_zeros = nullptr;

  const float* bias;
  const void* addend;  ///< laid out like the result; may be null
  DType addend_type = DType::f32;
  Activation activation;

  void* result;
  DType result_type;  ///< float32, bfloat16 or uint8
  int64_t columns;
  float result_scale = 1;
  int32_t result_zero = 0;
  float* reals = nullptr;  ///< may take what a result in uint8 was made from
};

/// Some sums of a layer. The epilogue may overwrite them.
struct Sums {
  void* values;
  int64_t stride;  ///< a multiple of the vectors' lanes
  int64_t first_row, rows, first_column, columns;
  const int32_t* row_sums = nullptr;  ///< of the operand; null if all of the weights' zeros are 0
};

struct EpilogueOps {
  void (*finish)(const Epilogue& epilogue, const Sums& sums);
  /// Rounds to bfloat16. Each pixel is followed by zeros, up to `pitch` elements.
  void (*narrow)(const float* from, uint16_t* to, int64_t pixels, int64_t channels, int64_t pitch);
  /// The same without a change of type, in bytes.
  void (*spread)(const uint8_t* from, uint8_t* to, int64_t pixels, int64_t channels, int64_t pitch);
};

const EpilogueOps& epilogue_ops();

}  // namespace cntk::cpu
