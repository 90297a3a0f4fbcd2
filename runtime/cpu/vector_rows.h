#pragma once

#include <cstdint>

namespace cntk::cpu {

/// Vector kernels on each row of a contiguous matrix. The result may be the operand.
struct RowOps {
  enum class Softmax : uint8_t { plain, logarithm, log_sum_exp };

  /// The last kind gives one number for a row.
  void (*softmax)(const float* x, float* result, int64_t rows, int64_t length, Softmax kind);
  void (*normalize)(const float* x, const float* scale, const float* bias, float* result, int64_t rows, int64_t length,
                    float epsilon, bool centered);
};

const RowOps& row_ops();

}  // namespace cntk::cpu
