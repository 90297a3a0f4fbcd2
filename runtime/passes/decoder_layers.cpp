// Fuses the layers of a decoder for steps of a few tokens; see ops/fused_dense.h.

#include <algorithm>

#include "ops/block_quantized.h"
#include "ops/fused_dense.h"
#include "ops/kv_cache.h"
#include "ops/normalization.h"
#include "ops/plain_layers.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace cntk {
namespace {

/// Of weights in half precision.
Value transposed(const Tensor& weights) {
  constexpr int64_t kTile = 32;
  const int64_t rows = weights.extents()[0];
  const int64_t columns = weights.extents()[1];
  const Tensor result(weights.dtype(), {columns, rows});
  const auto* from = weights.data<uint16_t>();
  auto* to = result.data<uint16_t>();
  for (int64_t top = 0; top < rows; top += kTile) {
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = top; row < std::min(top + kTile, rows); ++row)
        to[column * rows + row] = from[row * columns + column];
    }
  }
  return constant(result);
}

Values take_layer(const NodePtr& node, const Target& target) {
  const bool is_dense = node->is(op::dense) && is_plain_layer(*node) && is_half(node->input(kWeights).dtype());
  if (!is_dense && !node->is(op::block_quantized_dense)) return {};
  Values inputs = node->inputs();
  Attributes attributes{{"operands", inputs[0].dtype()}};
  for (const auto& [name, value] : node->attributes().entries()) {
    if (name == "activation" || name == "bits" || name == "storage") attributes.set(name, value);
  }
  // Transposing is the costly part, so the device is asked first.
  if (is_dense) inputs[kWeights] = input({inputs[0].dtype(), {node->input(kWeights).dim(1), inputs[0].dim(-1)}});
  if (!target.accepts(Node(op::fused_dense, inputs, attributes))) return {};
  if (is_dense) inputs[kWeights] = transposed(*constant_of(node->input(kWeights)));
  return apply_all(op::fused_dense, inputs, attributes);
}

/// In whatever types they are stored.
bool multiplies_its_operands(const Node& node) {
  if (!node.is(op::elementwise) || node.inputs().size() != 2 || node.attributes().has("columns")) return false;
  return node.attributes().expression("code") ==
         (scalar(DType::f32, 1) * scalar(DType::f32, 2)).attributes().expression("code");
}

Values take_gate(const NodePtr& node, const Uses& uses) {
  const auto is_bare = [&](const Value& x) {
    return x.is(op::fused_dense) && uses.read_once(x) && x.shape() == node->types()[0].shape &&
           x.node->inputs().size() == 1 + FusedDenseInputs(x.attributes(), 0).for_a_layer;
  };
  if (!multiplies_its_operands(*node) || !std::ranges::all_of(node->inputs(), is_bare)) return {};
  const size_t side = node->input(0).attributes().has("activation") ? 0 : 1;
  const Value& gate = node->input(side);
  const Value& layer = node->input(1 - side);
  Values inputs = layer.node->inputs();
  if (layer.attributes().has("activation") ||
      !std::ranges::equal(inputs, gate.node->inputs(), {}, &Value::type, &Value::type) || inputs[0] != gate.operand(0))
    return {};
  inputs.insert(inputs.end(), gate.node->inputs().begin() + 1, gate.node->inputs().end());
  Attributes attributes{{"gated", true}};
  for (const auto& [name, value] : gate.attributes().entries()) {
    if (name != "storage") attributes.set(name, value);
  }
  if (node->attributes().has("storage")) attributes.set("storage", node->types()[0].dtype);
  return apply_all(op::fused_dense, inputs, attributes);
}

Values take_normalization(const NodePtr& node, const Uses& uses) {
  if (!node->is(op::fused_dense) || node->attributes().has("epsilon")) return {};
  const Value& x = node->input(0);
  if (!x.is(op::normalize) || !uses.read_once(x) || x.attributes().has("groups") ||
      !x.operand(kWeights).is(op::constant) || !x.operand(kBias).is(op::constant))
    return {};
  Values inputs = node->inputs();
  inputs[0] = x.operand(0);
  const bool has_residual = FusedDenseInputs(node->attributes(), inputs.size()).residual != 0;
  inputs.insert(inputs.end() - (has_residual ? 1 : 0), {x.operand(kWeights), x.operand(kBias)});
  return apply_all(op::fused_dense, inputs,
                   node->attributes()
                       .with("epsilon", x.attributes().real("epsilon"))
                       .with("centered", x.attributes().flag("centered")));
}

}  // namespace

void fuse_decoder_layers(Graph& graph, const Target& target) {
  if (std::ranges::none_of(sorted_nodes(graph.outputs), [](const NodePtr& node) { return node->is(op::cache_append); }))
    return;
  if (!rewrite(graph, [&](const NodePtr& node, const Uses&) { return take_layer(node, target); })) return;
  rewrite(graph, take_gate);
  rewrite(graph, take_normalization);
}

}  // namespace cntk
