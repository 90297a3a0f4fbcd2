#include "passes/fold_budget.h"

#include <algorithm>

#include "ops/leaves.h"

namespace cntk {

FoldBudget::FoldBudget(const Graph& graph) {
  constexpr size_t kLeast = 8 << 20;
  constexpr size_t kShares = 16;
  size_t total = 0;
  for (const NodePtr& node : sorted_nodes(graph.outputs)) total += new_bytes({node, 0});
  left_ = static_cast<int64_t>(std::max(kLeast, total / kShares));
}

size_t FoldBudget::new_bytes(const Value& value) {
  const Tensor* tensor = constant_of(value);
  return tensor != nullptr && known_.insert(tensor->data()).second ? tensor->bytes() : 0;
}

void FoldBudget::spend_on(const Values& patch) {
  for (const Value& value : patch) {
    spend(new_bytes(value));
    for (const Value& operand : value.node->inputs()) spend(new_bytes(operand));
  }
}

}  // namespace cntk
