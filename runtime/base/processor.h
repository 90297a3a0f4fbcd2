// What differs between processors, outside the vector kernels. The folders x86_64 and arm64 each define it.
#pragma once

#include <cstdint>

namespace cntk::processor {

/// For each turn of a loop that waits for another thread.
void relax();

/// This thread's control bits for floating point.
uint64_t float_mode();
void set_float_mode(uint64_t mode);
/// Those that take subnormal operands and results as zero.
extern const uint64_t kFlushToZero;

/// Converts a leading part between float32 and float16 with vector instructions, if there are any, and gives its
/// length. Neither array need be aligned.
int64_t convert_halves(const void* from, void* to, bool narrows, int64_t count);

/// Whether an instruction multiplies bytes and sums them in fours: VNNI's, or Arm's SDOT.
bool has_byte_dot_product();

}  // namespace cntk::processor
