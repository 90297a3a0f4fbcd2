#pragma once

#include "ops/conv_pool.h"
#include "support/builder.h"

namespace cntk::test {

/// Of pooling too, which has no outputs. Each number holds for all the spatial axes.
struct Convolution {
  std::string name;
  int64_t inputs, outputs;
  Ints size, kernel;
  int64_t stride = 1, before = 0, after = 0, dilation = 1, groups = 1;
  bool transposed = false;
};

Value image_for(Builder& b, const Convolution& c);
Window window_over(const Value& x, const Convolution& c);
Value weights_for(Builder& b, const Convolution& c);
Value convolve(Builder& b, const Value& x, const Convolution& c);

}  // namespace cntk::test
