#pragma once

#include "exec/program.h"

namespace cntk {

/// Has a device that compiles its kernels do so now, side by side, for the sizes of a first call and for a wide sample
/// of others. Later calls then seldom wait for the compiler.
void compile_for_any_sizes(const Program& program, const Sizes& first, Stream& stream);

}  // namespace cntk
