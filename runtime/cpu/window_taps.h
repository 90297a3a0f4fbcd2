#pragma once

#include "ops/windows.h"

namespace cntk::cpu {

/// Whether each result of a convolution reads just the pixel in its own place, which makes it a plain product.
bool is_pointwise(const Call& call);

/// Finds the pixels under a sliding window, so that a convolution is a product that copies nothing.
class WindowTaps {
 public:
  explicit WindowTaps(const Call& call);

  int64_t count() const { return std::ssize(offsets_); }

  /// For `pixels` results from `first` on, writes the address of each tap: in x, or `outside` in the padding.
  template <class T>
  void find(const T* x, const T* outside, int64_t first, int64_t pixels, const T** taps) const;

 private:
  WindowSizes window_;
  Ints strides_;  // of x
  Ints offsets_;  // of each tap from the first
  Ints reaches_;  // [axes, taps]: the same along each axis, in pixels
};

}  // namespace cntk::cpu
