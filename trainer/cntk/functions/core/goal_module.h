#pragma once

#include "functions/computation.h"
#include "functions/linked_graph.h"

namespace cntk::functions {

/// The variables that a goal computes: its outputs, roots and `wrt`.
VariableList results_of(const Goal& goal);

/// A goal as a module, from the graph behind results_of(). Its input ports are the graph's inputs, and then any
/// gradients of the roots. Its output ports are the goal's outputs, and then the gradients. With `streams`, it carries
/// state between calls.
Module module_for(const Goal& goal, LinkedGraph& graph, bool live, bool streams, const Device& device);

}  // namespace cntk::functions
