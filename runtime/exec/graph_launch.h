#pragma once

#include "exec/device.h"

namespace cntk {

/// Runs a small graph of the device's own work as one launch, whose buffers are the graph's inputs and outputs. Each
/// output is a different value that a node computes. The values in between lie in the scratch memory.
Launch graph_launch(const Graph& graph, const Sizes& sizes, const Device& device,
                    const std::function<Launch(const Call&)>& bind);

/// Runs a node's decomposition on the device's own kernels, which may count on the operands that are constants.
std::unique_ptr<Kernel> kernel_of_parts(const Device& device, const Node& node);

}  // namespace cntk
