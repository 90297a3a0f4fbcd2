#pragma once

#include <cstddef>

namespace cntk {

/// Gives pages to part of a new block from allocate_aligned(), all of which is about to be written. It affects only
/// speed.
void prefault(std::byte* memory, size_t bytes);

}  // namespace cntk
