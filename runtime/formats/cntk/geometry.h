#pragma once

#include "graph/attributes.h"
#include "ops/conv_pool.h"

namespace cntk {

/// A CNTK convolution or pooling, whose window slides over every axis of a sample, channels included. Row-major.
struct Geometry {
  /// `kernel` is column-major. Axes that it leaves out are wholly covered by a convolution, and left alone by pooling.
  Geometry(const Attributes& attributes, Ints kernel, const Shape& sample, bool is_convolution);

  /// The window that slides over `wide`, with CNTK's padding.
  Window sliding_over(const Shape& wide) const;
  /// The smallest size that slides down to `narrow`.
  Shape widened(const Shape& narrow) const;

  Ints kernel, strides, dilations, automatic, lower, upper, shared;
  bool rounds_up;
};

/// Column-major. V1 states it; V2 leaves it to the shape of the weights.
Ints kernel_of_convolution(const Attributes& attributes, const Shape& weights, size_t sample_rank);

/// The window without its first axis.
Window without_first_axis(Window window);

}  // namespace cntk
