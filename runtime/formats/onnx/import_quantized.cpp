#include <array>
#include <bit>
#include <climits>

#include "formats/onnx/element_types.h"
#include "formats/onnx/windows.h"
#include "ops/matmul.h"
#include "ops/quantized.h"
#include "ops/reductions.h"

namespace cntk::onnx {
namespace {

/// A scale or zero, which is one number or has one for each position of an axis of x.
Value spread(const Value& setting, const Value& x, int64_t axis) {
  if (product(setting.shape()) == 1) return reshape(setting, {});
  return setting.rank() == 1 ? along(setting, static_cast<int>(axis), x.rank()) : setting;
}

/// The operand of QuantizeLinear or DequantizeLinear, which may also have a scale for each block of positions. The
/// blocks then get an axis of their own, so that the settings need not be repeated, and weights can stay packed.
struct Blocks {
  explicit Blocks(const ImportContext& context)
      : shape(context[0].shape()), split(context[0]), axis(static_cast<int>(context.integer("axis", 1))) {
    const int64_t asked = context.integer("block_size", 0);
    if (asked == 0 || context[1].rank() == 0) return;
    axis = context.axis(1);
    const Dim count = context[1].dim(axis);
    const Dim size = count == 1 ? shape[axis] : Dim(asked);
    // The last position fills the last block.
    if (count * size != shape[axis])
      split = gather(split, minimum(iota(count * size), size_value(shape[axis] - 1)), axis);
    Shape blocks = with_axis(shape, axis, size);
    blocks.insert(blocks.begin() + axis, count);
    split = reshape(split, blocks);
  }

  bool exist() const { return split.rank() > std::ssize(shape); }

  Value setting(const Value& given) const {
    return exist() && given.rank() > 0 ? unsqueeze(given, axis + 1) : spread(given, split, axis);
  }

  /// A result, in the operand's own shape.
  Value joined(const Value& x) const {
    if (!exist()) return x;
    return slice(reshape(x, with_axis(shape, axis, x.dim(axis) * x.dim(axis + 1))), axis, 0, shape[axis]);
  }

  Shape shape;
  Value split;
  int axis;
};

Values quantize_linear(const ImportContext& context) {
  const DType type =
      context.result_type("output_dtype", context.given(2) ? context.element_type(2) : element_type_of(DType::u8));
  const Blocks blocks(context);
  const Value scale = blocks.setting(as_real(context[1]));
  const Value zero = blocks.setting(context.operand_or(2, type, 0));
  const NarrowType* narrow = narrow_type(context.result_element_type);
  if (narrow != nullptr && is_real(type))
    return {rounded(blocks.joined(cast(blocks.split, type) / scale + zero), *narrow, context.flag("saturate", true))};
  const Value codes = blocks.joined(quantize(blocks.split, scale, zero));
  return {narrow == nullptr ? codes : clamp(codes, narrow->lowest, narrow->highest)};
}

Values dequantize_linear(const ImportContext& context) {
  const DType type = context.result_type("output_dtype", context.element_type(1));
  const Blocks blocks(context);
  const Value zero = context.operand_or(2, context[0].dtype(), 0);
  return {cast(blocks.joined(dequantize(blocks.split, blocks.setting(context[1]), blocks.setting(zero))), type)};
}

/// Pack and Unpack take groups of digits as numbers, and lay those end to end in words.
struct Packing {
  explicit Packing(const ImportContext& context) {
    const int64_t bits = context.integer("bits", 0);
    radix = context.has("bits") ? (bits >= 1 && bits <= 8 ? int64_t{1} << bits : 0) : context.integer("radix", 0);
    group = context.integer("group_size", 1);
    if (radix < 2 || radix > 256 || group < 1 || group > 63)
      fail("the bits, or the radix and group size, are out of range");
    width = std::bit_width(static_cast<uint64_t>(product(Shape(group, radix)).constant() - 1));
  }

  static Value powers(int64_t base, int64_t count) {
    Ints all{1};
    while (std::ssize(all) < count) all.push_back(all.back() * base);
    return constant(Tensor::of(all));
  }

  /// The last axis as `count` numbers of `digits` digits each, the least first. Missing digits are zeros.
  static Value to_numbers(const Value& x, int64_t base, int64_t digits, const Dim& count) {
    const Value places = unsqueeze(iota(count) * size_value(digits), 1) + iota(digits);
    return squeeze(reduce(gather(x, places, -1) * powers(base, digits), "sum", {x.rank()}), -1);
  }

  static Value to_digits(const Value& x, int64_t base, int64_t digits) {
    const Value above = unsqueeze(x, -1) / powers(base, digits);
    return flatten_from(above - above / size_value(base) * size_value(base), x.rank() - 1);
  }

  int64_t radix, group, width;
};

Values pack_codes(const ImportContext& context) {
  const auto [radix, group, width] = Packing(context);
  const DType type = context.result_type("output_type", element_type_of(DType::u8));
  const auto word = static_cast<int64_t>(size_of(type)) * CHAR_BIT;
  if (type != DType::u8 && type != DType::u32) fail("the words must be uint8 or uint32");
  const Value x = as_index(move_axis(context[0], context.axis(-1), -1));
  const Dim groups = floor_div(x.dim(-1) + group - 1, group);
  const Value bits = Packing::to_digits(Packing::to_numbers(x, radix, group, groups), 2, width);
  return {move_axis(cast(Packing::to_numbers(bits, 2, word, floor_div(groups * width + word - 1, word)), type), -1,
                    context.axis(-1))};
}

Values unpack_codes(const ImportContext& context) {
  const auto [radix, group, width] = Packing(context);
  if (context[0].dtype() != DType::u8 && context[0].dtype() != DType::u32) fail("the words must be uint8 or uint32");
  const Value x = as_index(move_axis(context[0], context.axis(-1), -1));
  const Dim count = context.size(context[1]);
  const Value bits = Packing::to_digits(x, 2, static_cast<int64_t>(size_of(context[0].dtype())) * CHAR_BIT);
  const Value codes =
      Packing::to_digits(Packing::to_numbers(bits, 2, width, floor_div(count + group - 1, group)), radix, group);
  return {move_axis(cast(slice(codes, -1, 0, count), DType::u8), -1, context.axis(-1))};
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
    {"Pack", pack_codes, "axis bits group_size output_type radix"},
    {"Unpack", unpack_codes, "axis bits group_size radix"},
    {"QLinearConv", quantized_convolution, kConvolution},
    {"QLinearMatMul", quantized_product},
    {"QuantizeLinear", quantize_linear, "axis block_size output_dtype precision saturate"},
});

}  // namespace

std::span<const Import> quantized_imports() { return kImports; }

}  // namespace cntk::onnx
