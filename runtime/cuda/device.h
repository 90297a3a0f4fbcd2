#pragma once

#include "cuda/chip.h"
#include "exec/device.h"

namespace cntk::cuda {

std::unique_ptr<Device> open_device(int index);
/// 0 without a driver.
int count_devices();

/// Whether the GPU has a kernel of its own for the node.
bool accepts(const Node& node, const Chip& chip);

/// The libraries and cards, a line each.
std::string describe();

}  // namespace cntk::cuda
