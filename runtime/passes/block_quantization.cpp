// Products of real operands with dequantised weights, which would otherwise be folded to float32.

#include <algorithm>

#include "ops/block_quantized.h"
#include "ops/matmul.h"
#include "ops/quantized.h"
#include "ops/shape_ops.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rules.h"

namespace cntk {
namespace {

using rules::folded;

/// A matrix [depth, columns] that a Dequantize gives as [blocks, block, columns], or as [columns, blocks, block].
struct BlockMatrix {
  Value dequantized;
  bool is_by_columns = false;
  int64_t depth = 0, columns = 0, blocks = 0;

  /// A scale or zero as [panels, blocks, kPanelColumns]. None if it varies within a block.
  Value in_panels(const Value& setting) const {
    Value x = reshape(setting, Shape(dequantized.rank() - setting.rank(), 1) + setting.shape());
    if (x.rank() == 2) x = unsqueeze(x, is_by_columns ? 1 : 0);
    if (is_by_columns) x = move_axis(x, 0, -1);
    if (x.dim(1) != 1) return {};
    x = expand(cast(squeeze(x, 1), DType::f32), {blocks, columns});
    const int64_t panels = ceil_div(columns, kPanelColumns);
    x = reshape(gather(x, iota(panels * kPanelColumns), 1), {blocks, panels, kPanelColumns});
    return folded(transpose(x, {1, 0, 2}));
  }

  Extents word_extents(int64_t bits) const {
    return {ceil_div(columns, kPanelColumns), depth / (kWordBits / bits), kPanelColumns};
  }

  /// The codes, less the lowest, in words.
  template <int Bits>
  Value packed(uint8_t lowest) const {
    constexpr int64_t kEach = kWordBits / Bits;
    const Tensor words(DType::u32, word_extents(Bits));
    const auto* codes = constant_of(dequantized.operand(0))->data<uint8_t>();
    const auto [row_step, column_step] = is_by_columns ? std::pair(int64_t{1}, depth) : std::pair(columns, int64_t{1});
    auto* next = words.data<uint32_t>();
    for (int64_t first = 0; first < columns; first += kPanelColumns) {
      for (int64_t row = 0; row < depth; row += kEach) {
        for (int64_t column = first; column < first + kPanelColumns; ++column) {
          const uint8_t* own = codes + row * row_step + std::min(column, columns - 1) * column_step;
          uint32_t word = 0;
          for (int64_t i = 0; i < kEach; ++i)
            word |= uint32_t{static_cast<uint8_t>(own[i * row_step] - lowest)} << (i * Bits);
          *next++ = word;
        }
      }
    }
    return constant(words);
  }
};

/// Weights that do not fill their last block are the beginning of some that do.
Value with_last_block(const Value& x, int axis) {
  const bool is_cut = x.is(op::slice) && x.attributes().integer("axis") == axis &&
                      x.attributes().integer("step") == 1 && x.attributes().shape("range")[0] == 0;
  return is_cut ? x.operand(0) : x;
}

BlockMatrix block_matrix(const Value& weights) {
  if (weights.rank() != 2 || !is_static(weights.shape()) || product(weights.shape()) == 0) return {};
  const bool is_by_columns = weights.is(op::transpose) && weights.attributes().ints("perm")[0] == 1;
  const int depth_axis = is_by_columns ? 1 : 0;
  const Value matrix = with_last_block(is_by_columns ? weights.operand(0) : weights, depth_axis);
  const Value& x = matrix.is(op::reshape) ? matrix.operand(0) : matrix;
  if (!rules::is_quantized_constant(x) || !is_byte(x.operand(0).dtype()) || x.operand(0).shape() != x.shape() ||
      (x.rank() != 2 && x.rank() != 3) || x.dim(is_by_columns ? 0 : -1) != weights.dim(1))
    return {};
  return {x, is_by_columns, matrix.dim(depth_axis).constant(), weights.dim(1).constant(),
          x.rank() == 2 ? 1 : x.dim(depth_axis).constant()};
}

template <class Code>
std::pair<int, int> range_of(const Tensor& codes) {
  Code lowest = codes.data<Code>()[0];
  Code highest = lowest;
  for (const Code code : std::span(codes.data<Code>(), codes.size())) {
    lowest = std::min(lowest, code);
    highest = std::max(highest, code);
  }
  return {lowest, highest};
}

Value as_block_layer(const Value& product, const Target& target) {
  if (!product.is(op::matmul) || product.dtype() != DType::f32 || product.operand(0).dtype() != DType::f32) return {};
  const BlockMatrix matrix = block_matrix(product.operand(1));
  const Value& x = product.operand(0);
  if (!matrix.dequantized || x.dim(-1) != product.operand(1).dim(0)) return {};
  const Tensor& codes = *constant_of(matrix.dequantized.operand(0));
  const auto [lowest, highest] = codes.dtype() == DType::i8 ? range_of<int8_t>(codes) : range_of<uint8_t>(codes);
  const int64_t bits = highest - lowest < 16 ? 4 : 8;
  if (matrix.depth / matrix.blocks % (kWordBits / bits) != 0) return {};

  const Value zero = folded(cast(matrix.dequantized.operand(2), DType::f32) + -lowest);
  const std::optional<double> only_zero = uniform_number(zero);
  const Value scales = matrix.in_panels(matrix.dequantized.operand(1));
  const Value offsets = only_zero ? scalar(DType::f32, *only_zero) : matrix.in_panels(zero);
  if (!scales || !offsets || !rules::is_safe_factor(Fn::mul, scales)) return {};
  const Value filled = pad(x, x.rank() - 1, 0, matrix.depth - x.dim(-1).constant(), "constant");
  const auto layer_of = [&](const Value& words) {
    return apply(op::block_quantized_dense, {filled, words, zeros(DType::f32, {matrix.columns}), scales, offsets},
                 {{"bits", bits}});
  };
  // Packing is the costly part, so the device is asked first, about a constant with no elements.
  if (!target.accepts(*layer_of(constant(Tensor::over(nullptr, DType::u32, matrix.word_extents(bits)))).node))
    return {};
  const auto first = static_cast<uint8_t>(lowest);
  return layer_of(bits == 4 ? matrix.packed<4>(first) : matrix.packed<8>(first));
}

Values take_in_bias(const Node& node, const Uses& uses) {
  const auto is_layer = [&](const Value& x) { return x.is(op::block_quantized_dense) && uses.read_once(x); };
  if (std::ranges::none_of(node.inputs(), is_layer)) return {};
  const std::optional<rules::ChannelStep> step = rules::match_channel_step(node);
  if (!step || !step->shifts() || has_epilogue(*step->operand.node)) return {};
  Values inputs = step->operand.node->inputs();
  inputs[kBias] = folded(call(step->fn, {inputs[kBias], step->channels}));
  return with_inputs(step->operand.node, inputs);
}

}  // namespace

void keep_weights_quantized(Graph& graph, const Target& target) {
  const Rule convert = [&](const NodePtr& node, const Uses& /*uses*/) {
    const Value layer = as_block_layer({node, 0}, target);
    return layer ? Values{layer} : Values{};
  };
  if (rewrite(graph, convert))
    rewrite(graph, [](const NodePtr& node, const Uses& uses) { return take_in_bias(*node, uses); });
}

}  // namespace cntk
