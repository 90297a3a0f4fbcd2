#pragma once

#include "graph/graph.h"

namespace cntk {

/// The reference interpreter: a node at a time, on one thread, with the plain kernels. It folds constants, and is the
/// oracle for passes and tuned kernels. `sizes` gives the symbols of the inputs.
std::vector<Tensor> evaluate(const Graph& graph, const std::vector<Tensor>& inputs, Sizes sizes);

}  // namespace cntk
