#include <algorithm>
#include <unordered_map>

#include "ops/elementwise.h"
#include "ops/training.h"
#include "passes/passes.h"

namespace cntk {
namespace {

/// Whether the node gives one tensor, from others of the same shape.
bool is_plain_map(const Node& node) {
  return node.is(op::elementwise) && node.types().size() == 1 && !node.attributes().has("columns") &&
         !node.inputs().empty() && std::ranges::all_of(node.inputs(), [&](const Value& input) {
           return input.shape() == node.types()[0].shape && is_real(input.dtype());
         });
}

/// For each map, the first sums of it whose other operands are there before it.
ValueMap<NodePtr> find_sums(const Graph& graph) {
  std::unordered_map<const Node*, size_t> positions;
  ValueMap<NodePtr> sums;
  for (const NodePtr& node : sorted_nodes(graph.outputs)) {
    positions.emplace(node.get(), positions.size());
    if (!node->is(op::column_sums) || node->inputs().size() == 1 || !is_plain_map(*node->input(0).node)) continue;
    const auto position = [&](size_t input) { return positions.at(node->input(input).node.get()); };
    if (std::max(position(1), position(2)) < position(0)) sums.emplace(node->input(0), node);
  }
  return sums;
}

}  // namespace

void sum_in_maps(Graph& graph, const Target& target) {
  const ValueMap<NodePtr> sums = find_sums(graph);
  if (sums.empty()) return;
  ValueMap<Value> made;
  const auto rebuilt = [&](const Value& value) { return value.is(op::input) ? value : made.at(value); };
  const auto replace = [&](const NodePtr& node, Values inputs) {
    if (made.contains({node, 0})) return Values{made.at({node, 0}), made.at({node, 1})};
    const auto found = sums.find({node, 0});
    if (found == sums.end()) return with_inputs(node, std::move(inputs));
    const Value map = with_inputs(node, std::move(inputs))[0];
    const Values fused = summed_map(map, rebuilt(found->second->input(1)), rebuilt(found->second->input(2)));
    if (!target.accepts(*fused[0].node)) return Values{map};
    for (const int index : {0, 1}) made[{found->second, index}] = fused[index];
    return Values{fused[2]};
  };
  rebuild(graph, [&](const NodePtr& node, Values inputs) {
    Values results = replace(node, std::move(inputs));
    for (const Value& value : outputs_of(node)) made[value] = results[value.index];
    return results;
  });
}

}  // namespace cntk
