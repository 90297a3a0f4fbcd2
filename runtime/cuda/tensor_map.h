#pragma once

#include <array>

#include "base/tensor.h"

namespace cntk::cuda {

/// Tells Hopper's copy engine how to bring a box of 16-bit elements into shared memory, swizzled for the tensor cores.
/// Sizes are given fastest axis first. A box's lines have 32, 64 or 128 bytes, and what lies outside the tensor is
/// zero.
struct alignas(64) TensorMap {
  static TensorMap of_boxes(const void* elements, const Ints& sizes, const Ints& box);

  /// A box is `channels` of `pixels` positions of a window, in images [channels, width, height, samples]. The window's
  /// first tap runs from `first` to `last` beyond the last pixel.
  struct Sweep {
    int first, last, stride;
  };
  static TensorMap of_windows(const void* elements, const Ints& sizes, Sweep across, Sweep down, int64_t channels,
                              int64_t pixels);

  std::array<uint64_t, 16> opaque;
};

}  // namespace cntk::cuda
