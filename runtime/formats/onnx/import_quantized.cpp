#include <array>

#include "formats/onnx/element_types.h"
#include "formats/onnx/windows.h"
#include "ops/products.h"
#include "ops/quantized.h"

namespace cntk::onnx {
namespace {

/// A scale or zero, which is one number or has one for each position of an axis of x.
Value spread(const Value& setting, const Value& x, int64_t axis) {
  if (product(setting.shape()) == 1) return reshape(setting, {});
  return setting.rank() == 1 ? along(setting, static_cast<int>(axis), x.rank()) : setting;
}

/// That of QuantizeLinear or DequantizeLinear, which may also have one for each block of positions.
Value setting_of(const Site& site, const Value& setting) {
  const int64_t block = site.integer("block_size", 0);
  if (block == 0 || setting.rank() == 0) return spread(setting, site[0], site.integer("axis", 1));
  const int axis = site.axis(1);
  return slice(repeat_each(setting, axis, block), axis, 0, site[0].dim(axis));
}

Values quantize_linear(const Site& site) {
  const DType type =
      site.result_type("output_dtype", site.given(2) ? site.element_type(2) : element_type_of(DType::u8));
  const Value scale = setting_of(site, as_real(site[1]));
  const Value zero = setting_of(site, site.operand_or(2, type, 0));
  const NarrowType* narrow = narrow_type(site.result_element_type);
  if (narrow == nullptr) return {quantize(site[0], scale, zero)};
  if (!is_real(type)) return {clamp(quantize(site[0], scale, zero), narrow->lowest, narrow->highest)};
  return {rounded(cast(site[0], type) / scale + zero, *narrow, site.flag("saturate", true))};
}

Values dequantize_linear(const Site& site) {
  const DType type = site.result_type("output_dtype", site.element_type(1));
  const Value zero = site.operand_or(2, site[0].dtype(), 0);
  return {cast(dequantize(site[0], setting_of(site, site[1]), setting_of(site, zero)), type)};
}

Value zero_of(const Site& site, size_t position, const Value& x, int axis) {
  return spread(site.operand_or(position, x.dtype(), 0), x, axis);
}

/// The real numbers that an operand stands for, by the scale and zero that follow it.
Value real_operand(const Site& site, size_t position, int axis) {
  const Value& q = site[position];
  return dequantize(q, spread(site[position + 1], q, axis), zero_of(site, position + 2, q, axis));
}

Values integer_product(const Site& site) {
  return {integer_matmul(site[0], zero_of(site, 2, site[0], -2), site[1], zero_of(site, 3, site[1], -1))};
}

Values integer_convolution(const Site& site) {
  return {integer_conv(site[0], zero_of(site, 2, site[0], 1), site[1], zero_of(site, 3, site[1], 0),
                       window_of(site, site[0], site[1]), site.integer("group", 1))};
}

Values quantized_product(const Site& site) {
  const Value result = matmul(real_operand(site, 0, -2), real_operand(site, 3, -1));
  return {quantize(result, spread(site[6], result, -1), spread(site[7], result, -1))};
}

Values quantized_convolution(const Site& site) {
  Value result = conv(real_operand(site, 0, 1), real_operand(site, 3, 0), window_of(site, site[0], site[3]),
                      site.integer("group", 1));
  if (site.given(8)) result = result + along(cast(site[8], result.dtype()) * site[1] * site[4], 1, result.rank());
  return {quantize(result, spread(site[6], result, 1), spread(site[7], result, 1))};
}

constexpr std::string_view kConvolution = "auto_pad dilations group kernel_shape pads strides";

constexpr auto kImports = std::to_array<Import>({
    {"ConvInteger", integer_convolution, kConvolution},
    {"DequantizeLinear", dequantize_linear, "axis block_size output_dtype"},
    {"DynamicQuantizeLinear", [](const Site& s) { return quantize_dynamically(s[0]); }},
    {"MatMulInteger", integer_product},
    {"QLinearConv", quantized_convolution, kConvolution},
    {"QLinearMatMul", quantized_product},
    {"QuantizeLinear", quantize_linear, "axis block_size output_dtype precision saturate"},
});

}  // namespace

std::span<const Import> quantized_imports() { return kImports; }

}  // namespace cntk::onnx
