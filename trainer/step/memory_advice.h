#pragma once

#include "exec/program.h"

namespace cntk {

/// After a program has run out of memory at these sizes: what a minibatch of `samples` takes, and how many would fit.
/// It finds the room by allocating.
std::string advise_on_memory(const Program& program, const Sizes& sizes, int64_t samples, Stream& stream);

}  // namespace cntk
