#pragma once

#include "cpu/tile_unit.h"
#include "exec/device.h"

namespace cntk::cpu {

/// `tiles` may be null.
std::unique_ptr<Device> open_device(const TileUnit* tiles = native_tile_unit());
/// The libraries and instruction set in use, a line each.
std::string describe();

}  // namespace cntk::cpu
