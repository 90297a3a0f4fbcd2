#pragma once

#include "graph/graph.h"

namespace cntk {

/// Settles layouts, hoists out of loops and turns sparse products into look-ups, with weights that are not constants.
/// Differentiating afterwards gives the backward pass the same benefits.
void simplify_for_gradient(Graph& graph);

/// The graph's outputs, followed by the gradient of the sum of the first with respect to each of `variables`, which are
/// real inputs. The outputs may be computed differently than before, so that the backward pass shares their work.
Graph gradient(Graph graph, const Values& variables);

}  // namespace cntk
