#pragma once

#include "graph/model_graph.h"

namespace cntk {

/// Whether any result depends on where the sequences of an input begin.
bool looks_along_sequences(const Graph& graph);

/// Makes every recurrent state an input and an output, so that sequences can be fed in pieces. Run before the other
/// passes. Refuses a model whose result at a frame depends on later frames, and names the node.
void carry_state_between_calls(ModelGraph& model);

}  // namespace cntk
