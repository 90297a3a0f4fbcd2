#pragma once

#include "exec/device.h"

namespace cntk::cuda {

std::unique_ptr<Device> open_device(int index);
/// 0 without a driver.
int count_devices();

/// Whether the GPU has a kernel of its own for the node. It is the same for every card.
bool accepts(const Node& node);

/// The libraries and cards, a line each.
std::string describe();

}  // namespace cntk::cuda
