// Tensor cores take rows in runs of 16 bytes, and copy them fastest in lines of 128. Where a layer feeds only another,
// nothing else sees how wide it is, so it gets more units, which the next one gives no weight. They copy a real
// unit: with weights of zero they would make NaN of an infinite input, even where an activation bounds the real ones.

#include "ops/plain_layers.h"
#include "ops/shape_ops.h"
#include "passes/passes.h"
#include "passes/rules.h"

namespace cntk {
namespace {

int64_t aligned_width(int64_t width) {
  const int64_t lines = round_up(width, 64);
  return 3 * lines <= 4 * width ? lines : round_up(width, 8);
}

Value widened(const Value& weights, int axis, int64_t size, const std::string& mode) {
  return rules::folded(pad(weights, axis, 0, size - weights.dim(axis).constant(), mode));
}

bool is_constant_dense(const Node& node) { return node.is(op::dense) && is_constant_layer(node); }

Values align_operand(const NodePtr& node, const Uses& uses) {
  if (!is_constant_dense(*node)) return {};
  const Value& hidden = node->input(0);
  if (!is_constant_dense(*hidden.node) || hidden.node->inputs().size() > kResidual || !uses.read_once(hidden))
    return {};
  const int64_t width = aligned_width(hidden.dim(-1).constant());
  if (hidden.dim(-1) == width) return {};
  Values inputs = node->inputs();
  inputs[0] = with_inputs(hidden.node, {hidden.operand(0), widened(hidden.operand(kWeights), 1, width, "edge"),
                                        widened(hidden.operand(kBias), 0, width, "edge")})[0];
  inputs[kWeights] = widened(inputs[kWeights], 0, width, "constant");
  return with_inputs(node, std::move(inputs));
}

}  // namespace

void align_hidden_layers(Graph& graph) { rewrite(graph, align_operand); }

}  // namespace cntk
