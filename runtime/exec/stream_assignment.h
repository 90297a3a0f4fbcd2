#pragma once

// Steps whose results nobody needs soon, such as the gradients of weights and their updates, run in streams beside the
// longest chain. A stream keeps the program's order, and waits for another only where they touch the same memory.

#include "exec/program.h"

namespace cntk {

/// Gives each step one of `count` streams. Stream 0 has the longest chain, and everything if too little is left beside
/// it.
void assign_streams(Program::Segment& segment, int count);

/// The memory that a step touches.
struct Footprint {
  int stream = 0;
  std::vector<std::span<const std::byte>> read, written;
};

/// For each step, the earlier ones that it must wait for. What these have waited for is left out.
std::vector<std::vector<size_t>> find_waits(std::span<const Footprint> steps);

}  // namespace cntk
