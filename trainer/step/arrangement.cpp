#include "step/arrangement.h"

#include <algorithm>

#include "graph/rewrite.h"
#include "ops/evaluate.h"
#include "ops/leaves.h"
#include "ops/shape_ops.h"
#include "passes/rules.h"

namespace cntk {
namespace {

Value model_view(const Resident& resident, const Value& kept) {
  return reshape(transpose(kept, inverse_permutation(resident.arrangement.permutation)),
                 to_shape(resident.initial.extents()));
}

/// Shares the elements if their order stays the same.
Tensor transposed(const Tensor& tensor, const Ints& permutation) {
  const Value result = transpose(constant(tensor), permutation);
  const bool only_reshapes = !result.is(op::transpose) || !rules::transpose_to_reshape(result.node, Uses({})).empty();
  return only_reshapes ? tensor.reshaped(evaluate(result.shape(), {})) : evaluate(Graph{{}, {result}}, {}, {})[0];
}

}  // namespace

void arrange_parameters(StepGraph& graph) {
  Graph& main = graph.model.graph;
  const Uses uses(main);
  ValueMap<Value> in_graph;
  ValueMap<Value> in_probes;
  for (const NodePtr& node : sorted_nodes(main.outputs)) {
    if (!node->is(op::transpose)) continue;
    const Value& split = node->input(0);
    const Value parameter = split.is(op::reshape) ? split.operand(0) : split;
    const auto resident =
        std::ranges::find(graph.residents, parameter, [&](const Resident& each) { return graph.current(each); });
    if (resident == graph.residents.end() || resident->output >= 0 || !uses.read_once(split) ||
        !uses.read_once(parameter))
      continue;
    resident->arrangement = {evaluate(split.shape(), {}), node->attributes().ints("perm")};
    const Value kept = input(node->types()[0]);
    label_new_nodes({kept}, parameter.node->label());
    main.inputs[resident->input] = in_graph[{node, 0}] = kept;
    in_probes[parameter] = model_view(*resident, kept);
  }
  main.outputs = substitute(main.outputs, in_graph);
  graph.substitute_in_probes(in_probes);
}

Tensor as_kept(const Resident& resident, const Tensor& tensor) {
  const auto& [split, permutation] = resident.arrangement;
  return split.empty() ? tensor : transposed(tensor.reshaped(split), permutation);
}

Tensor as_in_model(const Resident& resident, const Tensor& tensor) {
  const auto& [split, permutation] = resident.arrangement;
  return split.empty() ? tensor
                       : transposed(tensor, inverse_permutation(permutation)).reshaped(resident.initial.extents());
}

}  // namespace cntk
