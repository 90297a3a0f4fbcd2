#include "ops/leaves.h"
#include "ops/matmul.h"
#include "passes/passes.h"

namespace cntk {

ValueMap<Tensor> detach_weights(Graph& graph, const std::function<bool(const Node&)>& packs_weights) {
  ValueMap<Tensor> detached;
  rebuild(graph, [&](const NodePtr& node, Values inputs) {
    if (!packs_weights(*node)) return with_inputs(node, std::move(inputs));
    const Tensor weights = *constant_of(inputs[kWeights]);
    inputs[kWeights] = constant(Tensor::over(nullptr, weights.dtype(), weights.extents()));
    Values layer = with_inputs(node, std::move(inputs));
    detached.emplace(layer[0], weights);
    return layer;
  });
  return detached;
}

}  // namespace cntk
