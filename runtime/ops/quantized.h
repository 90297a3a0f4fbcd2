#pragma once

#include "ops/conv_pool.h"

// An integer q stands for the real number (q - zero) * scale. Scales and zeros broadcast to what they describe.
namespace cntk {

namespace op {
extern const Operation quantize, dequantize, quantization_range;

/// A Dense, or with a "kernel" a ConvNHWC, that multiplies 8-bit integers. Its inputs are x, the weights, a real bias,
/// the scalar scale and zero of x, and perhaps a real residual. The weights have "scales" and "zeros" for each output.
/// The result is real, or if there is a "result_zero", is quantised with that and "result_scale". With
/// "result_real_too", the real one follows it.
extern const Operation quantized_layer;

/// The sum of two uint8 tensors of one shape, as uint8. "scales" and "zeros" have those of the operands and the result.
extern const Operation quantized_add;
}  // namespace op

constexpr size_t kOperandScale = 3;
constexpr size_t kOperandZero = 4;
constexpr size_t kQuantizedResidual = 5;

constexpr bool is_byte(DType dtype) { return dtype == DType::i8 || dtype == DType::u8; }
/// Whether one scale and one zero serve the whole of a Quantize or Dequantize.
bool is_per_tensor(const Node& node);

/// Rounds to even and saturates, in the type of `zero`.
Value quantize(const Value& x, const Value& scale, const Value& zero);
/// In the type of `scale`.
Value dequantize(const Value& q, const Value& scale, const Value& zero);
/// x as uint8, and then the scalar scale and zero that just cover x and 0.
Values quantize_dynamically(const Value& x);

// Exact products of a - a_zero and b - b_zero, as int32.
Value integer_matmul(const Value& a, const Value& a_zero, const Value& b, const Value& b_zero);
Value integer_conv(const Value& x, const Value& x_zero, const Value& weights, const Value& weights_zero,
                   const Window& window, int64_t groups);

}  // namespace cntk
