#include "ops/conv_pool.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/shape_ops.h"
#include "passes/rules.h"

namespace cntk::rules {

// With a stride of s, position q * s + r of a transposed convolution is the sum over j of x[q - j] * w[j * s + r].
// For each phase r, that is an ordinary convolution. All phases are computed as channels, and then interleaved.
Values convolve_by_phases(const NodePtr& node, const Uses& /*uses*/) {
  const Attributes& given = node->attributes();
  if (!node->is(op::conv_nhwc) || !given.flag("transposed") || given.integer("groups") != 1 ||
      !is_plain_layer({node, 0})) {
    return {};
  }
  const Window whole = Window::of(given);
  const auto axes = static_cast<int>(whole.rank());
  Window window{.strides = Ints(axes, 1), .dilations = Ints(axes, 1)};
  if (whole.dilations != window.dilations || !is_static(whole.pads)) return {};
  const Value& x = node->input(0);
  const Dim channels = node->types()[0].shape.back();

  Value weights = node->input(kWeights);  // becomes [inputs, taps, phases, taps, phases..., outputs]
  Ints filter_order;
  Ints result_order{0};
  Shape interleaved{x.dim(0)};
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t stride = whole.strides[axis];
    const int64_t taps = ceil_div(whole.kernel[axis], stride);
    if (whole.pads[axis].constant() < 0) return {};
    window.kernel.push_back(taps);
    window.pads.emplace_back(taps - 1);
    window.output.push_back(floor_div(whole.output[axis] + whole.pads[axis] + (stride - 1), stride));
    const int place = 2 * axis + 1;
    const Shape split = axes_of(weights.shape(), 0, place) + Shape{taps, stride} + axes_of(weights.shape(), place + 1);
    weights = reshape(pad(weights, place, 0, taps * stride - whole.kernel[axis], "constant"), split);
    weights = slice(weights, place, taps - 1, taps, -1);
    filter_order.push_back(place + 1);
    result_order.insert(result_order.end(), {axis + 1, axes + axis + 1});
    interleaved.push_back(window.output.back() * stride);
  }
  filter_order.push_back(2 * axes + 1);
  for (int axis = 0; axis < axes; ++axis) filter_order.push_back(2 * axis + 1);
  filter_order.push_back(0);
  result_order.push_back(2 * axes + 1);

  const Shape phases = to_shape(whole.strides) + Shape{channels};
  weights = reshape(transpose(weights, filter_order),
                    Shape{product(phases)} + to_shape(window.kernel) + Shape{weights.dim(0)});
  const Value bias = flatten_from(expand(node->input(kBias), phases), 0);
  Value result = apply(op::conv_nhwc, {x, folded(weights), folded(bias)},
                       window.attributes().with("groups", 1).with("transposed", 0));
  result = reshape(transpose(reshape(result, Shape{x.dim(0)} + window.output + phases), result_order),
                   interleaved + Shape{channels});
  for (int axis = 0; axis < axes; ++axis) result = slice(result, axis + 1, whole.pads[axis], whole.output[axis]);
  return {result};
}

}  // namespace cntk::rules
