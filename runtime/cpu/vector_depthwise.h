#pragma once

#include <span>

#include "cpu/vector_ops.h"

namespace cntk::cpu {

/// Neighbouring pixels of a convolution in which each channel has a filter of its own.
struct DepthwiseRun {
  /// One of the filter's taps, which meets no padding for any of these pixels.
  struct Tap {
    const float* x;        ///< what the first pixel reads
    const float* weights;  ///< for each channel
  };

  std::span<const Tap> taps;
  int64_t x_step;  ///< from what a pixel reads to what the next does
  const float* bias;
  const float* addend;  ///< laid out like the result; may be null
  float* result;
  int64_t pixels, channels;
  Activation activation;
  /// The processor would not guess what the next line reads. So this is fetched, `ahead_step` floats for each result.
  const float* ahead;
  int64_t ahead_step;
};

void convolve_depthwise(const DepthwiseRun& run);

}  // namespace cntk::cpu
