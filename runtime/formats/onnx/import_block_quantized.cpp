// Weights of a few bits, with a scale for each block of neighbours.
#include <array>

#include "formats/onnx/domains.h"
#include "ops/block_quantized.h"
#include "ops/checks.h"
#include "ops/evaluate.h"
#include "ops/matmul.h"
#include "ops/quantized.h"

namespace cntk::onnx {
namespace {

int64_t bits_of(const ImportContext& context) {
  const int64_t bits = context.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) refuse("the attribute 'bits' is {}, which is not supported", bits);
  return bits;
}

int64_t block_size_of(const ImportContext& context, int64_t absent) {
  const int64_t block = context.integer("block_size", absent);
  if (block < 1) refuse("the attribute 'block_size' is {}, which is not supported", block);
  return block;
}

Value unpacked(const Value& packed, int64_t bits) {
  if (packed.dtype() != DType::u8) fail("packed numbers must be uint8, not {}", name_of(packed.dtype()));
  return unpack_bits(packed, bits);
}

/// Unlike the weights, their zeros are unpacked at once.
Value unpacked_zeros(const Value& packed, int64_t bits) {
  const Value zeros = unpacked(packed, bits);
  return zeros.is(op::unpack_bits) ? constant(evaluate({{}, {zeros}}, {}, {})[0]) : zeros;
}

Value middle_of(int64_t bits) { return scalar(DType::u8, 1U << (bits - 1)); }

Values nbit_matmul(const ImportContext& context) {
  if (context.flag("weight_prepacked")) refuse("the attribute 'weight_prepacked' is set, which is not supported");
  const int64_t bits = bits_of(context);
  const int64_t block = block_size_of(context, 0);
  const Dim inputs = context.attributes.integer("K");
  const Dim outputs = context.attributes.integer("N");
  const Dim blocks = floor_div(inputs + (block - 1), block);
  const auto by_output = [&](const Value& x) { return reshape(x, {outputs, floor_div(product(x.shape()), outputs)}); };
  Value zeros = context.given(3) ? by_output(context[3]) : middle_of(bits);
  if (context.given(3) && !is_real(zeros.dtype())) zeros = slice(unpacked_zeros(zeros, bits), 1, 0, blocks);

  const Value numbers = reshape(unpacked(context[1], bits), {outputs, blocks, block});
  const auto of_blocks = [&](const Value& x) { return x.rank() == 0 ? x : reshape(x, {outputs, blocks, 1}); };
  const auto trimmed = [&](const Value& x) { return slice(flatten_from(x, 1), 1, 0, inputs); };
  // GPTQ's files may name a block for each input.
  const auto of_inputs = [&](const Value& x) {
    return x.rank() == 0 ? x : gather(x, checked_index(slice(context[4], 0, 0, inputs), blocks, false), 1);
  };
  constexpr int64_t kInt8Level = 4;
  const Attributes accuracy =
      context.integer("accuracy_level", 0) == kInt8Level ? Attributes{{"int8_operand", true}} : Attributes{};
  const Value scales = by_output(context[2]);
  const Value weights = context.given(4)
                            ? dequantize(trimmed(numbers), of_inputs(scales), of_inputs(zeros))
                            : trimmed(apply(op::dequantize, {numbers, of_blocks(scales), of_blocks(zeros)}, accuracy));
  const Value result = matmul(context[0], transpose(weights, {1, 0}));
  return {context.given(5) ? result + context[5] : result};
}

/// What the codes of bitsandbytes stand for: FP4, and the quantiles of a normal distribution.
constexpr std::array<std::array<float, 16>, 2> kCodes{
    {{0, 1 / 192.0F, 2 / 3.0F, 1, 1 / 3.0F, 0.5F, 1 / 6.0F, 0.25F, 0, -1 / 192.0F, -2 / 3.0F, -1, -1 / 3.0F, -0.5F,
      -1 / 6.0F, -0.25F},
     {-1, -0.69619280F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.09105004F, 0, 0.07958030F,
      0.16093020F, 0.24611230F, 0.33791524F, 0.44070983F, 0.56261700F, 0.72295684F, 1}}};

Values bnb4_matmul(const ImportContext& context) {
  const int64_t kind = context.attributes.integer("quant_type");
  if (kind != 0 && kind != 1) refuse("the attribute 'quant_type' is {}, which is not supported", kind);
  const Tensor* bytes = constant_of(context[1]);
  const Tensor* largest = constant_of(context[2]);
  if (bytes == nullptr || largest == nullptr) refuse("weights that are not constant are not supported");
  const int64_t block = block_size_of(context, 0);
  const Extents extents{context.attributes.integer("N"), context.attributes.integer("K")};
  const int64_t count = element_count(extents);
  if (bytes->dtype() != DType::u8 || bytes->size() < ceil_div(count, 2) || largest->size() < ceil_div(count, block))
    fail("the weights do not fill a matrix of {}", to_string(extents));

  const Tensor scales = largest->converted(DType::f32);
  const Tensor weights(DType::f32, extents);
  for (int64_t i = 0; i < count; ++i) {
    const unsigned byte = bytes->data<uint8_t>()[i / 2];
    weights.data<float>()[i] = kCodes.at(kind)[i % 2 == 0 ? byte / 16 : byte % 16] * scales.data<float>()[i / block];
  }
  return {matmul(context[0], context.flag("transB", true) ? transpose(constant(weights), {1, 0}) : constant(weights))};
}

/// Only the rows that are asked for are widened. An index out of range gives zeros.
Values quantized_gather(const ImportContext& context) {
  const Value& data = context[0];
  const int axis = normalized_axis(context.integer("gather_axis", 0), data.rank());
  const int quantized_axis = normalized_axis(context.integer("quantize_axis", 1), data.rank());
  const int64_t block = block_size_of(context, 128);
  const bool is_packed = data.dtype() == DType::u8 && context.operands[0].narrow_type == 0;
  if (is_packed && axis == data.rank() - 1) refuse("gathering along the packed axis is not supported");
  const Value given = as_index(context[1]);
  const Value indices = select(less(given, 0), given + size_value(data.dim(axis)), given);
  const Value rows = gather(data, indices, axis);
  const Value numbers = is_packed ? unpacked(rows, bits_of(context)) : rows;

  const auto setting = [&](const Value& of_blocks) {
    if (axis == quantized_axis) {
      const Value is_inside = less(size_value(-1), indices) * less(indices, size_value(data.dim(axis)));
      return gather(of_blocks, select(is_inside, indices / size_value(block), -1), axis);
    }
    const int moved = quantized_axis + (axis < quantized_axis ? indices.rank() - 1 : 0);
    return slice(repeat_each(gather(of_blocks, indices, axis), moved, block), moved, 0, numbers.dim(moved));
  };
  const Value zeros = context.given(3) ? setting(is_packed ? unpacked_zeros(context[3], bits_of(context)) : context[3])
                      : is_packed      ? middle_of(bits_of(context))
                                       : number(data, 0);
  context.result_element_type = context.element_type(2);
  return {dequantize(numbers, setting(context[2]), zeros)};
}

constexpr auto kImports = std::to_array<Import>({
    {"com.microsoft.GatherBlockQuantized", quantized_gather, "bits block_size gather_axis quantize_axis"},
    {"com.microsoft.MatMulBnb4", bnb4_matmul, "K N block_size quant_type training_mode transB"},
    {"com.microsoft.MatMulNBits", nbit_matmul, "K N accuracy_level bits block_size weight_prepacked"},
});

}  // namespace

std::span<const Import> block_quantized_imports() { return kImports; }

}  // namespace cntk::onnx
