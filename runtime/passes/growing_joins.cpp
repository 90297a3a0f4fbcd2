#include <algorithm>

#include "ops/shape_ops.h"
#include "passes/passes.h"

namespace cntk {

void extend_earlier_joins(Graph& graph) {
  struct Join {
    NodePtr original;
    Value rebuilt;
  };
  ValueMap<Join> ending_with;
  rebuild(graph, [&](const NodePtr& node, Values inputs) {
    if (!node->is(op::concat) || inputs.size() < 2) return with_inputs(node, std::move(inputs));
    const std::span beginning = std::span(node->inputs()).first(inputs.size() - 1);
    const auto earlier = ending_with.find(beginning.back());
    if (earlier != ending_with.end() && earlier->second.original->attributes() == node->attributes() &&
        std::ranges::equal(earlier->second.original->inputs(), beginning))
      inputs = {earlier->second.rebuilt, inputs.back()};
    Values results = with_inputs(node, std::move(inputs));
    ending_with[node->inputs().back()] = {node, results[0]};
    return results;
  });
}

}  // namespace cntk
