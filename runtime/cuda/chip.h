#pragma once

#include <cstdint>

namespace cntk::cuda {

/// What generated code needs to know about a card. The defaults are an H100's.
struct Chip {
  /// Whether its tensor cores take 16 inputs at once, in both types of half precision.
  bool has_wide_products() const { return architecture >= 80; }

  /// Whether a kernel can begin before the one ahead of it has ended.
  bool has_dependent_launch() const { return architecture >= 90; }

  int architecture = 90;  ///< the compute capability, without its point
  int64_t processors = 132;
  int64_t shared_bytes = 227 << 10;  ///< the most that one block may have
};

}  // namespace cntk::cuda
