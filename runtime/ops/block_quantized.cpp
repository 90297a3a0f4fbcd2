#include "ops/block_quantized.h"

#include <climits>

#include "base/error.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/quantized.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

int64_t codes_in(DType word, int64_t bits) { return static_cast<int64_t>(size_of(word)) * CHAR_BIT / bits; }

Types infer_unpack(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 1);
  expect_rank_at_least(inputs[0], 1, "the packed codes");
  const int64_t bits = attributes.integer("bits");
  if (inputs[0].dtype != DType::u8 || (bits != 2 && bits != 4)) fail("only codes of 2 or 4 bits are packed in bytes");
  Shape shape = inputs[0].shape;
  shape.back() = shape.back() * codes_in(DType::u8, bits);
  return {{DType::u8, shape}};
}

void run_unpack(const Call& call, const Buffers& buffers) {
  const auto bits = static_cast<unsigned>(call.attributes().integer("bits"));
  auto* next = buffers.out<uint8_t>();
  for (const unsigned byte : std::span(buffers.in<uint8_t>(0), element_count(call.in[0]))) {
    for (unsigned shift = 0; shift < CHAR_BIT; shift += bits) *next++ = byte >> shift & ((1U << bits) - 1);
  }
}

Types infer_block_quantized_dense(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, kQuantizedResidual, kQuantizedResidual + 1);
  expect_rank_at_least(inputs[0], 1, "the operand");
  expect_rank(inputs[kBias], 1, "the bias");
  expect_rank(inputs[kBlockScales], 3, "the scales");
  const int64_t bits = attributes.integer("bits");
  if (bits != 4 && bits != 8) fail("the codes must have 4 or 8 bits, not {}", bits);
  const int64_t depth = inputs[0].shape.back().constant();
  const int64_t blocks = inputs[kBlockScales].shape[1].constant();
  const int64_t panels = ceil_div(inputs[kBias].shape[0].constant(), kPanelColumns);
  if (blocks < 1 || depth < blocks || depth % blocks != 0 || depth / blocks % (kWordBits / bits) != 0)
    fail("{} rows do not make {} blocks of whole words", depth, blocks);
  if (inputs[kWeights].dtype != DType::u32) fail("the codes must be uint32");
  expect_shape(inputs[kWeights], {panels, depth / (kWordBits / bits), kPanelColumns}, "the codes");
  expect_shape(inputs[kBlockScales], {panels, blocks, kPanelColumns}, "the scales");
  if (!inputs[kBlockZeros].shape.empty()) expect_shape(inputs[kBlockZeros], inputs[kBlockScales].shape, "the zeros");
  Shape shape = inputs[0].shape;
  shape.back() = inputs[kBias].shape[0];
  if (inputs.size() > kQuantizedResidual) expect_shape(inputs[kQuantizedResidual], shape, "the residual");
  return {{common_real_type({inputs[0], inputs[kBias], inputs[kBlockScales], inputs[kBlockZeros]}), shape}};
}

Values decompose_block_quantized_dense(const Node& node) {
  const int64_t bits = node.attributes().integer("bits");
  const Value shifts = cast(unsqueeze(iota(kWordBits / bits) * static_cast<double>(bits), 1), DType::u32);
  const Value codes = call(Fn::bit_and, {call(Fn::shift_right, {unsqueeze(node.input(kWeights), 2), shifts}),
                                         scalar(DType::u32, (1U << bits) - 1)});
  const Value& scales = node.input(kBlockScales);
  const Value& zeros = node.input(kBlockZeros);
  const Dim depth = node.input(0).dim(-1);
  const Shape by_blocks{scales.dim(0), scales.dim(1), floor_div(depth, scales.dim(1)), kPanelColumns};
  const Value panels =
      (cast(reshape(codes, by_blocks), scales.dtype()) - (zeros.rank() > 0 ? unsqueeze(zeros, 2) : zeros)) *
      unsqueeze(scales, 2);
  const Value weights = reshape(transpose(panels, {1, 2, 0, 3}), {depth, scales.dim(0) * kPanelColumns});
  const Value& bias = node.input(kBias);
  return {apply_epilogue(node, matmul(node.input(0), slice(weights, 1, 0, bias.dim(0))) + bias)};
}

}  // namespace

const Operation op::block_quantized_dense{
    .name = "BlockQuantizedDense",
    .summary = "A Dense whose weights stay in 4 or 8 bits, with a scale for each block",
    .attributes = "activation bits int8_operand",
    .infer = infer_block_quantized_dense,
    .decompose = decompose_block_quantized_dense};

const Operation op::unpack_bits{.name = "UnpackBits",
                                .summary = "A byte for each code of 2 or 4 bits in a constant",
                                .attributes = "bits",
                                .infer = infer_unpack,
                                .host = run_unpack};

Value unpack_bits(const Value& packed, int64_t bits) {
  const DType word = packed.dtype();
  const int64_t each = codes_in(word, bits);
  if (each == 1) return packed;
  expect_rank_at_least(packed.type(), 1, "the packed codes");
  if (packed.is(op::constant) && word == DType::u8) return apply(op::unpack_bits, {packed}, {{"bits", bits}});
  const Value shifted =
      call(Fn::shift_right, {unsqueeze(packed, -1), cast(iota(each) * static_cast<double>(bits), word)});
  const Value codes = call(Fn::bit_and, {shifted, scalar(word, (1U << bits) - 1)});
  return flatten_from(cast(codes, DType::u8), packed.rank() - 1);
}

}  // namespace cntk
