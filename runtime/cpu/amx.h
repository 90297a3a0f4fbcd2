#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace cntk::cpu {

/// A matrix unit such as Intel's AMX. It multiplies tiles of 16 lines: uint8 by int8 into int32, or bfloat16 into
/// float32.
struct AmxUnit {
  static constexpr int64_t kLines = 16;
  static constexpr int64_t kLineBytes = 64;

  /// One or two tiles of inputs, times one or two of weights, for each step.
  struct Block {
    bool is_bytes;
    int64_t step_bytes;
    /// Where the first line of each tile of inputs begins. The second may be null.
    const std::byte *upper, *lower;
    int64_t line_stride;
    std::span<const int64_t> steps;  ///< offsets from the start of a line
    /// For each step, two tiles. A tile has a line for each four bytes of inputs, with those of 16 columns side by
    /// side.
    const std::byte* weights;
    bool has_right_tile;
    /// Is fetched into the cache meanwhile, so many cache lines at each step.
    const std::byte* ahead;
    int64_t lines_ahead;
    void* sums;  ///< 32 by 32
  };

  /// A thread's calls of multiply() lie between these two.
  void (*begin)(int64_t step_bytes);
  void (*end)();
  void (*multiply)(const Block& block);
};

/// Null if this processor has none, or the system does not let us use it.
const AmxUnit* native_amx();

}  // namespace cntk::cpu
