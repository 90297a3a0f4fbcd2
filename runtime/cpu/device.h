#pragma once

#include "exec/device.h"

namespace cntk::cpu {

std::unique_ptr<Device> open_device();
/// The libraries and instruction set in use, a line each.
std::string describe();

}  // namespace cntk::cpu
