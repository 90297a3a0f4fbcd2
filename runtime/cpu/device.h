#pragma once

#include "cpu/amx.h"
#include "exec/device.h"

namespace cntk::cpu {

/// `tiles` may be null.
std::unique_ptr<Device> open_device(const AmxUnit* tiles = native_amx());
/// The libraries and instruction set in use, a line each.
std::string describe();

}  // namespace cntk::cpu
