#pragma once

#include "formats/cntk/variable.h"
#include "step/step_graph.h"

namespace cntk {

/// Translates the nodes behind `roots` as training reads them: parameters are residents, and dropout, batch
/// normalisation and Assign take effect. Fills in the graph's inputs, probes, and the residents' next values, and
/// returns a variable for each node of the network.
Variables lower_for_training(const Network& network, const std::vector<int>& roots, const StepOptions& options,
                             StepGraph& graph);

/// Whether training changes a parameter by its gradient.
bool is_learnable(const NetworkNode& parameter);

}  // namespace cntk
