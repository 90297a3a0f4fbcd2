#pragma once

#include "step/step_graph.h"

namespace cntk {

/// Keeps each parameter that the graph only reads transposed, such as the weights of a convolution, in that order.
/// That spares a step two copies of it. Run after simplify_for_gradient().
void arrange_parameters(StepGraph& graph);

/// Between the model's order and the one in which a resident is kept.
Tensor as_kept(const Resident& resident, const Tensor& tensor);
Tensor as_in_model(const Resident& resident, const Tensor& tensor);

}  // namespace cntk
