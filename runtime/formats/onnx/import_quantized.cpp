#include <array>

#include "formats/onnx/element_types.h"
#include "formats/onnx/windows.h"
#include "ops/matmul.h"
#include "ops/quantized.h"

namespace cntk::onnx {
namespace {

/// A scale or zero, which is one number or has one for each position of an axis of x.
Value spread(const Value& setting, const Value& x, int64_t axis) {
  if (product(setting.shape()) == 1) return reshape(setting, {});
  return setting.rank() == 1 ? along(setting, static_cast<int>(axis), x.rank()) : setting;
}

/// That of QuantizeLinear or DequantizeLinear, which may also have one for each block of positions.
Value setting_of(const ImportContext& context, const Value& setting) {
  const int64_t block = context.integer("block_size", 0);
  if (block == 0 || setting.rank() == 0) return spread(setting, context[0], context.integer("axis", 1));
  const int axis = context.axis(1);
  return slice(repeat_each(setting, axis, block), axis, 0, context[0].dim(axis));
}

Values quantize_linear(const ImportContext& context) {
  const DType type =
      context.result_type("output_dtype", context.given(2) ? context.element_type(2) : element_type_of(DType::u8));
  const Value scale = setting_of(context, as_real(context[1]));
  const Value zero = setting_of(context, context.operand_or(2, type, 0));
  const NarrowType* narrow = narrow_type(context.result_element_type);
  if (narrow == nullptr) return {quantize(context[0], scale, zero)};
  if (!is_real(type)) return {clamp(quantize(context[0], scale, zero), narrow->lowest, narrow->highest)};
  return {rounded(cast(context[0], type) / scale + zero, *narrow, context.flag("saturate", true))};
}

Values dequantize_linear(const ImportContext& context) {
  const DType type = context.result_type("output_dtype", context.element_type(1));
  const Value zero = context.operand_or(2, context[0].dtype(), 0);
  return {cast(dequantize(context[0], setting_of(context, context[1]), setting_of(context, zero)), type)};
}

Value zero_of(const ImportContext& context, size_t position, const Value& x, int axis) {
  return spread(context.operand_or(position, x.dtype(), 0), x, axis);
}

/// The real numbers that an operand stands for, by the scale and zero that follow it.
Value real_operand(const ImportContext& context, size_t position, int axis) {
  const Value& q = context[position];
  return dequantize(q, spread(context[position + 1], q, axis), zero_of(context, position + 2, q, axis));
}

Values integer_product(const ImportContext& context) {
  return {
      integer_matmul(context[0], zero_of(context, 2, context[0], -2), context[1], zero_of(context, 3, context[1], -1))};
}

Values integer_convolution(const ImportContext& context) {
  return {integer_conv(context[0], zero_of(context, 2, context[0], 1), context[1], zero_of(context, 3, context[1], 0),
                       window_of(context, context[0], context[1]), context.integer("group", 1))};
}

Values quantized_product(const ImportContext& context) {
  const Value result = matmul(real_operand(context, 0, -2), real_operand(context, 3, -1));
  return {quantize(result, spread(context[6], result, -1), spread(context[7], result, -1))};
}

Values quantized_convolution(const ImportContext& context) {
  Value result = conv(real_operand(context, 0, 1), real_operand(context, 3, 0),
                      window_of(context, context[0], context[3]), context.integer("group", 1));
  if (context.given(8))
    result = result + along(cast(context[8], result.dtype()) * context[1] * context[4], 1, result.rank());
  return {quantize(result, spread(context[6], result, 1), spread(context[7], result, 1))};
}

constexpr std::string_view kConvolution = "auto_pad dilations group kernel_shape pads strides";

constexpr auto kImports = std::to_array<Import>({
    {"ConvInteger", integer_convolution, kConvolution},
    {"DequantizeLinear", dequantize_linear, "axis block_size output_dtype"},
    {"DynamicQuantizeLinear", [](const ImportContext& s) { return quantize_dynamically(s[0]); }},
    {"MatMulInteger", integer_product},
    {"QLinearConv", quantized_convolution, kConvolution},
    {"QLinearMatMul", quantized_product},
    {"QuantizeLinear", quantize_linear, "axis block_size output_dtype precision saturate"},
});

}  // namespace

std::span<const Import> quantized_imports() { return kImports; }

}  // namespace cntk::onnx
