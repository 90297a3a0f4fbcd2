// With a stride of s, position q * s + r of a transposed convolution is the sum over j of x[q - j] * w[j * s + r].
// For each phase r, that is an ordinary convolution. All phases are computed as channels, and then interleaved.
//
// Where the stride does not divide the kernel, later phases have a tap less, and so a convolution of their own. A
// weight of zero would carry NaN to results that don't depend on it. Those convolutions can as well skip the
// padding, which then need not be cut off the result.

#include <algorithm>

#include "ops/conv_pool.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/shape_ops.h"
#include "passes/rules.h"

namespace cntk::rules {
namespace {

/// Some neighbouring phases of an axis, which read the same inputs.
struct Phases {
  int64_t first_tap, count, taps, pad;
};

/// The phase that begins at `position` of the result.
Phases phase_at(const Window& window, size_t axis, int64_t position) {
  const int64_t stride = window.strides[axis];
  const int64_t taps = ceil_div(window.kernel[axis] - position % stride, stride);
  return {position % stride, 1, taps, taps == 0 ? 0 : taps - 1 - position / stride};
}

/// How many positions of each axis the phases skip.
Ints skipped_positions(const Window& window) {
  Ints skipped(window.rank(), 0);
  bool is_even = true;
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    const int64_t pad = window.pads[axis].constant();
    bool can_skip = true;
    for (int64_t i = 0; i < window.strides[axis]; ++i) can_skip &= phase_at(window, axis, pad + i).pad >= 0;
    skipped[axis] = can_skip ? pad : 0;
    is_even &= window.kernel[axis] % window.strides[axis] == 0;
  }
  return is_even ? Ints(window.rank(), 0) : skipped;
}

/// Parts that follow each other in row-major order. So where a later axis is cut, each part has one phase of this one.
std::vector<std::vector<Phases>> parts_of(const Window& window, const Ints& skipped) {
  std::vector<std::vector<Phases>> parts{{}};
  for (size_t axis = window.rank(); axis-- > 0;) {
    std::vector<Phases> runs;
    for (int64_t i = 0; i < window.strides[axis]; ++i) {
      const Phases next = phase_at(window, axis, skipped[axis] + i);
      if (parts.size() == 1 && i > 0 && next.first_tap > 0 && next.taps == runs.back().taps) {
        ++runs.back().count;
      } else {
        runs.push_back(next);
      }
    }
    std::vector<std::vector<Phases>> wider;
    for (const Phases& run : runs) {
      for (const std::vector<Phases>& later : parts) {
        std::vector<Phases>& part = wider.emplace_back(later);
        part.insert(part.begin(), run);
      }
    }
    parts = std::move(wider);
  }
  return parts;
}

/// [batch, positions..., phases * channels]
Value convolve_part(const Node& node, const Value& x, const std::vector<Phases>& part, const Shape& positions) {
  const Ints& strides = node.attributes().ints("strides");
  const auto axes = static_cast<int>(part.size());
  Window window{.strides = Ints(axes, 1), .dilations = Ints(axes, 1), .output = positions};
  Value weights = node.input(kWeights);  // becomes [inputs, phases, taps, phases, taps..., outputs]
  Shape channels;
  Ints order;
  for (int axis = 0; axis < axes; ++axis) {
    const auto [first, count, taps, pad] = part[axis];
    Ints chosen;
    for (int64_t i = 0; i < count * taps; ++i)
      chosen.push_back(first + i / taps + (taps - 1 - i % taps) * strides[axis]);
    weights = gather(weights, constant(Tensor::of(chosen).reshaped({count, taps})), 2 * axis + 1);
    window.kernel.push_back(taps);
    window.pads.emplace_back(pad);
    channels.emplace_back(count);
    order.push_back(2 * axis + 1);
  }
  channels.push_back(weights.dim(-1));
  const Value bias = folded(flatten_from(expand(node.input(kBias), channels), 0));
  if (element_count(window.kernel) == 0) return expand(bias, Shape{x.dim(0)} + positions + bias.shape());
  order.push_back(2 * axes + 1);
  for (int axis = 0; axis < axes; ++axis) order.push_back(2 * axis + 2);
  order.push_back(0);
  weights = reshape(transpose(weights, order), bias.shape() + to_shape(window.kernel) + Shape{weights.dim(0)});
  return apply(op::conv_nhwc, {x, folded(weights), bias}, window.attributes().with("groups", 1).with("transposed", 0));
}

}  // namespace

Values convolve_by_phases(const NodePtr& node, const Uses& /*uses*/) {
  constexpr int64_t kMostPhases = 1024;
  const Attributes& given = node->attributes();
  if (!node->is(op::conv_nhwc) || !given.flag("transposed") || given.integer("groups") != 1 ||
      !is_plain_layer({node, 0})) {
    return {};
  }
  const Window whole = Window::of(given);
  const auto axes = static_cast<int>(whole.rank());
  if (whole.dilations != Ints(axes, 1) || !is_static(whole.pads) || element_count(whole.strides) > kMostPhases)
    return {};
  if (std::ranges::any_of(whole.pads, [](const Dim& pad) { return pad.constant() < 0; })) return {};
  const Ints skipped = skipped_positions(whole);

  Value x = node->input(0);
  Shape positions;
  Ints order{0};
  Shape interleaved{x.dim(0)};
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t stride = whole.strides[axis];
    positions.push_back(floor_div(whole.output[axis] + whole.pads[axis] + (stride - 1 - skipped[axis]), stride));
    // Libraries take no operand that is longer than the windows need.
    const Dim needed = positions.back() + ceil_div(skipped[axis], stride);
    if (const Dim spare = x.dim(axis + 1) - needed; spare.is_constant() && spare.constant() > 0)
      x = slice(x, axis + 1, 0, needed);
    order.insert(order.end(), {axis + 1, axes + axis + 1});
    interleaved.push_back(positions.back() * stride);
  }
  order.push_back(2 * axes + 1);

  Values parts;
  for (const std::vector<Phases>& part : parts_of(whole, skipped))
    parts.push_back(convolve_part(*node, x, part, positions));
  const Shape channels{node->types()[0].shape.back()};
  Value result = reshape(concat(parts, -1), Shape{x.dim(0)} + positions + to_shape(whole.strides) + channels);
  result = reshape(transpose(result, order), interleaved + channels);
  for (int axis = 0; axis < axes; ++axis)
    result = slice(result, axis + 1, whole.pads[axis] - skipped[axis], whole.output[axis]);
  return {result};
}

}  // namespace cntk::rules
