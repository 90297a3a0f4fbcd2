#pragma once

// Boxes of 16-bit elements, which are swizzled for the tensor cores. Sizes are given fastest axis first. A box's lines
// have 32, 64 or 128 bytes, and what lies outside the tensor is zero.

#include "base/tensor.h"
#include "cuda/device/arguments.h"

namespace cntk::cuda {

TensorMap map_of_boxes(const void* elements, const Ints& sizes, const Ints& box);

/// A window's first tap runs from `first` to `last` beyond the last pixel.
struct Sweep {
  int first, last, stride;
};

/// A box is `channels` of `pixels` positions of a window, in images [channels, width, height, samples].
TensorMap map_of_windows(const void* elements, const Ints& sizes, Sweep across, Sweep down, int64_t channels,
                         int64_t pixels);

}  // namespace cntk::cuda
