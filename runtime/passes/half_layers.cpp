#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "ops/attention.h"
#include "ops/plain_layers.h"
#include "ops/shape_ops.h"
#include "passes/passes.h"

namespace cntk {
namespace {

bool multiplies_in_half(const Node& node) { return is_plain_layer(node) && node.types()[0].dtype == DType::f32; }

/// Attention on a cache of keys is left alone: it would have to convert them all for each query.
bool attends_to_layers(const Node& node) {
  return node.is(op::attention) && std::ranges::all_of(std::span(node.inputs()).first(kMask), [](Value operand) {
           while (operand.is(op::reshape)) operand = Value(operand.operand(0));
           return multiplies_in_half(*operand.node);
         });
}

/// Whether the node only copies rows whose elements go in pairs.
bool moves_pairs(const Node& node) {
  const auto has_pairs = [](const Value& x) {
    return x.rank() > 0 && x.dim(-1).is_constant() && x.dim(-1).constant() % 2 == 0;
  };
  if (!node.is(op::concat) && !node.is(op::transpose)) return false;
  return std::ranges::all_of(node.inputs(), has_pairs) &&
         (node.is(op::concat) || node.attributes().ints("perm").back() == node.input(0).rank() - 1);
}

bool only_picks(const Node& node) {
  return moves_pairs(node) || (node.is(op::pool_nhwc) && !node.attributes().flag("average"));
}

/// Whether this input may be in half precision. A Dense's running sum, which may grow large, may not.
bool takes_half(const Node& node, size_t input) {
  if (multiplies_in_half(node)) return input == 0 || node.is(op::conv_nhwc);
  return is_depthwise_layer(node) ? input == 0 : attends_to_layers(node) && input < kMask;
}

std::unordered_set<Value, ValueHash> exact_values(const Graph& graph) {
  std::unordered_set<Value, ValueHash> exact(graph.outputs.begin(), graph.outputs.end());
  const std::vector<NodePtr> nodes = sorted_nodes(graph.outputs);
  for (const NodePtr& node : std::views::reverse(nodes)) {
    if ((node->is(op::reshape) || only_picks(*node)) && !exact.contains({node, 0})) continue;
    for (size_t i = 0; i < node->inputs().size(); ++i) {
      if (!takes_half(*node, i)) exact.insert(node->input(i));
    }
  }
  return exact;
}

}  // namespace

void lower_layers_to_half(Graph& graph, DType half) {
  const auto exact = exact_values(graph);
  rebuild(graph, [&](const NodePtr& node, Values inputs) {
    const bool multiplies = multiplies_in_half(*node);
    const bool reads_half = std::ranges::any_of(inputs, is_half, &Value::dtype);
    if (multiplies) inputs[kWeights] = constant(constant_of(inputs[kWeights])->converted(half));
    const bool can_store = multiplies || (reads_half && (only_picks(*node) || takes_half(*node, 0)));
    if (!can_store || exact.contains({node, 0})) return with_inputs(node, std::move(inputs));
    return apply_all(node->operation(), std::move(inputs), node->attributes().with("storage", half));
  });
}

}  // namespace cntk
