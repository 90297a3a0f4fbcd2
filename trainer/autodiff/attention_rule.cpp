// Attention's gradient, by recomputation: the forward pass runs as one fused kernel, and keeps no scores for this.

#include <algorithm>
#include <ranges>

#include "autodiff/rules.h"
#include "graph/rewrite.h"
#include "ops/attention.h"
#include "ops/elementwise.h"
#include "ops/leaves.h"
#include "ops/matmul.h"
#include "ops/reductions.h"

namespace cntk::autodiff {
namespace {

constexpr size_t kValues = 2;

const Node& last_of(const Operation& operation, const std::vector<NodePtr>& nodes) {
  return **std::ranges::find_if(nodes | std::views::reverse, [&](const NodePtr& node) { return node->is(operation); });
}

}  // namespace

Values attention_gradients(const Backward& backward) {
  // On stand-ins, because queries, keys and values may be one tensor.
  Values operands;
  ValueMap<Value> actual;
  for (const Value& operand : backward.node->inputs()) actual[operands.emplace_back(input(operand.type()))] = operand;
  const Value of_result = input(backward.result().type());
  actual[of_result] = backward.gradient();

  const Values result = op::attention.decompose(Node(op::attention, operands, backward.attributes()));
  const std::vector<NodePtr> nodes = sorted_nodes(result);
  const Value& scores = last_of(op::softmax, nodes).input(0);
  // These are 0 where the softmax is NaN, because a query sees no key.
  const Value& weights = last_of(op::matmul, nodes).input(0);
  const Value held = input(weights.type());
  const Values of_product = substitute(
      backpropagate(substitute(result, {{weights, held}}), {of_result}, {held, operands[kValues]}), {{held, weights}});
  const Value of_scores = weights * (of_product[0] - reduce(of_product[0] * weights, "sum", {-1}));

  Values gradients = backpropagate({scores}, {of_scores}, operands);
  gradients[kValues] = of_product[1];
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i]) gradients[i] = zeros_like(operands[i].type());
  }
  return substitute(gradients, actual);
}

}  // namespace cntk::autodiff
