#include "support/windows.h"

namespace cntk::test {

Value image_for(Builder& b, const Convolution& c) { return b.batch(Shape{c.inputs} + to_shape(c.size)); }

Window window_over(const Value& x, const Convolution& c) {
  const size_t rank = c.kernel.size();
  Window window{c.kernel, Ints(rank, c.stride), Ints(rank, c.dilation), Shape(rank, c.before)};
  for (size_t axis = 0; axis < rank; ++axis) {
    const Dim& size = x.shape()[axis + 2];
    const int64_t margin = c.before + c.after - window.span(axis);
    window.output.push_back(c.transposed ? (size - 1) * c.stride - margin : floor_div(size + margin, c.stride) + 1);
  }
  return window;
}

Value weights_for(Builder& b, const Convolution& c) {
  Extents extents = c.transposed ? Extents{c.inputs, c.outputs / c.groups} : Extents{c.outputs, c.inputs / c.groups};
  extents.insert(extents.end(), c.kernel.begin(), c.kernel.end());
  return b.weights(extents, element_count(extents) / c.outputs);
}

Value convolve(Builder& b, const Value& x, const Convolution& c) {
  return conv(x, weights_for(b, c), window_over(x, c), c.groups, c.transposed);
}

}  // namespace cntk::test
