#pragma once

#include "graph/graph.h"

namespace cntk {

/// Activation checkpointing, for a graph that has been through the passes, which would undo it. The nodes behind `loss`
/// are cut into runs of about equal memory. What passes from one run to another is kept; later nodes get any other
/// large value from a copy of its run.
void recompute_activations(Graph& graph, const Value& loss);

}  // namespace cntk
