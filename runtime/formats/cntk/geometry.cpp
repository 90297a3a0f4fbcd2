#include "formats/cntk/geometry.h"

#include <algorithm>
#include <functional>

#include "base/error.h"

namespace cntk {

Geometry::Geometry(const Attributes& attributes, Ints given_kernel, const Shape& sample, bool is_convolution)
    : rounds_up(attributes.flag("ceilOutDim")) {
  const size_t rank = sample.size();
  if (!given_kernel.empty() && given_kernel.back() <= 0) given_kernel.pop_back();
  if (given_kernel.size() > rank)
    fail("the window {} has more axes than the operand {}", to_string(given_kernel), to_string(sample));
  const size_t window_rank = given_kernel.size() - (attributes.flag("transpose") && !given_kernel.empty() ? 1 : 0);

  // A short list repeats its last entry over the window's own axes; the others get a default.
  const auto complete = [&](Ints values, const std::function<int64_t(size_t)>& fallback) {
    if (!values.empty() && values.size() < window_rank) values.resize(window_rank, values.back());
    while (values.size() < rank) values.push_back(fallback(rank - 1 - values.size()));
    return Ints(values.rend() - static_cast<ptrdiff_t>(rank), values.rend());
  };
  const auto list = [&](std::string_view name, int64_t fallback) {
    return complete(attributes.ints_or(name, {}), [=](size_t) { return fallback; });
  };
  kernel = complete(given_kernel, [&](size_t axis) { return is_convolution ? sample[axis].constant() : 1; });
  strides = complete(attributes.ints("strides"), [&](size_t axis) { return is_convolution ? kernel[axis] : 1; });
  dilations = list("dilation", 1);
  automatic = list("autoPadding", 0);
  lower = list("lowerPad", 0);
  upper = list("upperPad", 0);
  shared = list("sharing", 1);

  constexpr int64_t kLargest = 1 << 30;
  for (const Ints* numbers : {&kernel, &strides, &dilations}) {
    if (std::ranges::any_of(*numbers, [](int64_t number) { return number < 1 || number > kLargest; })) {
      fail("a window's sizes, strides and dilations must be positive, not {}", to_string(*numbers));
    }
  }
}

Window Geometry::sliding_over(const Shape& wide) const {
  Window window{kernel, strides, dilations};
  for (size_t axis = 0; axis < wide.size(); ++axis) {
    const int64_t stride = strides[axis];
    const int64_t reach = window.span(axis) - 1;
    const Dim last_start = wide[axis] - 1 + (automatic[axis] != 0 ? Dim(0) : Dim(lower[axis]) + upper[axis] - reach);
    if (last_start.is_constant() && last_start.constant() < 0)
      fail("the window {} does not fit in {}", to_string(kernel), to_string(wide));
    const Dim steps = floor_div(last_start + (rounds_up ? stride - 1 : 0), stride);
    window.output.push_back(steps + 1);

    // Automatic padding centres the windows' centres, rounding towards the start.
    const Dim spare = last_start - steps * stride;
    const Dim offset = stride <= 2 ? Dim(0) : rounds_up ? 0 - floor_div(0 - spare, 2) : floor_div(spare, 2);
    window.pads.push_back(automatic[axis] != 0 ? reach / 2 - offset : lower[axis]);
  }
  return window;
}

Shape Geometry::widened(const Shape& narrow) const {
  Shape wide;
  for (size_t axis = 0; axis < narrow.size(); ++axis) {
    const Dim margin =
        automatic[axis] != 0 ? Dim(0) : Dim(kernel[axis] - 1) * dilations[axis] - lower[axis] - upper[axis];
    wide.push_back((narrow[axis] - 1) * strides[axis] + 1 + margin);
  }
  return wide;
}

Ints kernel_of_convolution(const Attributes& attributes, const Shape& weights, size_t sample_rank) {
  if (attributes.has("mapCount")) return attributes.ints("kernelShape");
  Ints kernel = evaluate(weights, {});
  std::ranges::reverse(kernel);
  kernel.resize(sample_rank, 1);
  return kernel;
}

Window without_first_axis(Window window) {
  for (Ints* numbers : {&window.kernel, &window.strides, &window.dilations}) numbers->erase(numbers->begin());
  for (Shape* sizes : {&window.pads, &window.output}) sizes->erase(sizes->begin());
  return window;
}

}  // namespace cntk
