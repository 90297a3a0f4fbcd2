#pragma once

#include <span>

#include "cpu/vector_ops.h"

namespace cntk::cpu {

/// The pixels that a sliding filter takes at once. With the widest one's weights and an operand, they fill 16
/// registers.
constexpr int kSlidingPixels = 7;

/// Neighbouring pixels of a convolution in which each channel has a filter of its own, or of pooling.
struct DepthwiseRun {
  /// One of the filter's taps, which meets no padding for any of these pixels.
  struct Tap {
    const std::byte* x;    ///< what the first pixel reads
    const float* weights;  ///< for each channel
  };

  std::span<const Tap> taps;
  float divisor;        ///< of average pooling; otherwise 0
  DType type;           ///< of x: float32, bfloat16, or for a convolution uint8
  float zero;           ///< is taken from each uint8
  int64_t x_step;       ///< from what a pixel reads to what the next does
  const float* bias;    ///< null for pooling, which has no weights either
  const float* addend;  ///< laid out like the result; may be null
  float* result;
  int64_t pixels, channels;
  Activation activation;
  /// The processor would not guess what the next line reads. So this is fetched, `ahead_step` elements for each result.
  const std::byte* ahead;
  int64_t ahead_step;

  /// If the filter slides, each tap stands for a whole line of this many, and neighbours share what they load.
  struct Line {
    int64_t taps = 0, stride = 0;
    int64_t begin = 0, end = 0;  ///< the pixels that are not padding, counted from the first tap's

    bool slides() const { return (taps == 3 || taps == 5 || taps == 7) && (stride == 1 || stride == 2); }
  } line;
};

void convolve_depthwise(const DepthwiseRun& run);

}  // namespace cntk::cpu
