#include <ranges>
#include <unordered_set>

#include "ops/movement.h"
#include "ops/plain_layers.h"
#include "passes/passes.h"

namespace cntk {
namespace {

bool can_be_lowered(const Node& node) { return is_plain_layer(node) && node.types()[0].dtype == DType::f32; }

/// The values that something other than a layer's product reads. A Dense's running sum, which may grow large, is one.
std::unordered_set<Value, ValueHash> exact_values(const Graph& graph) {
  std::unordered_set<Value, ValueHash> exact(graph.outputs.begin(), graph.outputs.end());
  const std::vector<NodePtr> nodes = sorted_nodes(graph.outputs);
  for (const NodePtr& node : std::views::reverse(nodes)) {
    if (node->is(op::reshape) && !exact.contains({node, 0})) continue;
    if (!can_be_lowered(*node)) {
      exact.insert(node->inputs().begin(), node->inputs().end());
    } else if (node->is(op::dense) && node->inputs().size() > kResidual) {
      exact.insert(node->input(kResidual));
    }
  }
  return exact;
}

}  // namespace

void lower_layers_to_half(Graph& graph, DType half) {
  const auto exact = exact_values(graph);
  rebuild(graph, [&](const NodePtr& node, Values inputs) {
    if (!can_be_lowered(*node)) return with_inputs(node, std::move(inputs));
    inputs[kWeights] = constant(constant_of(inputs[kWeights])->converted(half));
    const Attributes& attributes = node->attributes();
    return apply_all(node->operation(), std::move(inputs),
                     exact.contains({node, 0}) ? attributes : attributes.with("storage", half));
  });
}

}  // namespace cntk
