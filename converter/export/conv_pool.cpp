#include "converter/export/conv_pool.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "converter/export/verbatim.h"
#include "ops/conv_pool.h"
#include "ops/elementwise.h"
#include "ops/leaves.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"
#include "passes/rules.h"

namespace cntk::converter {
namespace {

/// The constant of a node that combines a value with a number for each of its channels.
Value channel_constant(const Node& node) {
  if (node.inputs().size() != 2 || node.input(0).type() != node.types()[0] || node.input(0).rank() < 3) return {};
  const Value& numbers = node.input(1);
  const Shape channels = Shape{node.input(0).dim(1)} + Shape(node.input(0).rank() - 2, 1);
  return numbers.is(op::constant) && numbers.shape() == channels ? numbers : Value{};
}

/// Positions [-before, count - before) of an axis, with `fill` outside.
Value shifted(const Value& x, int axis, const Dim& before, const Dim& count, double fill) {
  if (before == 0 && count == x.dim(axis)) return x;
  return gather(x, iota(count) - size_value(before), axis, fill);
}

/// The operand with its padding made explicit, and a window that needs none.
Value explicitly_padded(Value x, Window& window, double fill) {
  for (size_t i = 0; i < window.rank(); ++i) {
    x = shifted(x, static_cast<int>(i) + 2, std::exchange(window.pads[i], 0),
                (window.output[i] - 1) * window.strides[i] + window.span(i), fill);
  }
  return x;
}

/// The whole result, from which any padding is then taken.
Value whole_transposed(const Node& node) {
  const Window window = Window::of(node.attributes());
  Window whole = window;
  for (size_t i = 0; i < window.rank(); ++i) {
    whole.pads[i] = 0;
    whole.output[i] = (node.input(0).shape()[i + 2] - 1) * window.strides[i] + window.span(i);
  }
  Value result = conv(node.input(0), node.input(1), whole, node.attributes().integer("groups"), true);
  for (size_t i = 0; i < window.rank(); ++i)
    result = shifted(result, static_cast<int>(i) + 2, 0 - window.pads[i], window.output[i], 0);
  return result;
}

/// Convolutions with one-hot kernels lay out each window's taps, and put them back. Of overlapping windows the last
/// wins, and that is the one that reaches a position with its earliest tap.
Value unpooled(const Node& node) {
  const Value x = move_axis(node.input(1), -1, 1);
  const auto planes = [](const Value& value) {
    return reshape(value, Shape{value.dim(0) * value.dim(1), 1} + axes_of(value.shape(), 2));
  };
  const auto first_largest = [](const Value& taps) { return move_axis(hardmax(move_axis(taps, 1, -1)), -1, 1); };
  const Window window = Window::of(node.attributes());
  const int64_t taps = element_count(window.kernel);
  const Value pickers = reshape(one_hot(iota(taps), taps, x.dtype()), Shape{taps, 1} + to_shape(window.kernel));
  Window valid = window;
  const Value padded = explicitly_padded(planes(x), valid, std::numeric_limits<float>::lowest());
  const Value chosen = first_largest(conv(padded, pickers, valid));

  Window back = window;
  back.output = axes_of(x.shape(), 2);
  const Value values = conv(chosen * planes(move_axis(node.input(0), -1, 1)), pickers, back, taps, true);
  return move_axis(
      reshape(reduce(values * first_largest(conv(chosen, pickers, back, taps, true)), "sum", {1}), x.shape()), 1, -1);
}

Value pooled_regions(const Node& node) {
  const Value& boxes = node.input(1);
  const Value images =
      expand(reshape(cast(iota(boxes.dim(0)), boxes.dtype()), {boxes.dim(0), 1, 1}), {boxes.dim(1), 1});
  const Dim count = boxes.dim(0) * boxes.dim(1);
  const Type& result = node.types()[0];
  return reshape(
      verbatim("MaxRoiPool", {node.input(0), reshape(concat({images, boxes}, 2), {count, 5})},
               {result.dtype, Shape{count} + axes_of(result.shape, 2)},
               {{"pooled_shape", node.attributes().ints("size")}, {"spatial_scale", node.attributes().real("scale")}}),
      result.shape);
}

std::optional<int64_t> padding_after(const Window& window, size_t axis, const Dim& size, bool transposed) {
  const int64_t stride = window.strides[axis];
  const Dim room = size + window.pads[axis] - window.span(axis);
  if (transposed) {
    const Dim after = (size - 1) * stride + window.span(axis) - window.pads[axis] - window.output[axis];
    return after.is_constant() && after.constant() >= 0 ? std::optional(after.constant()) : std::nullopt;
  }
  // Runtimes are fastest with the same padding at both ends.
  const auto fits = [&](int64_t after) { return floor_div(room + after, stride) + 1 == window.output[axis]; };
  if (fits(window.pads[axis].constant())) return window.pads[axis].constant();
  for (int64_t after = 0; after < window.span(axis); ++after) {
    if (fits(after)) return after;
  }
  return std::nullopt;
}

}  // namespace

Values fold_affine_after_convolution(const NodePtr& node, const Uses& uses) {
  const std::optional<Fn> fn = function_of(*node);
  const Value numbers = fn == Fn::add || fn == Fn::sub || fn == Fn::mul ? channel_constant(*node) : Value{};
  if (!numbers || !uses.read_once(node->input(0))) return {};
  const Value& operand = node->input(0);
  const Value old_bias = function_of(*operand.node) == Fn::add ? channel_constant(*operand.node) : Value{};
  const Value& layer = old_bias ? operand.operand(0) : operand;
  if (!layer.is(op::conv) || layer.attributes().flag("transposed") || !layer.operand(1).is(op::constant) ||
      !uses.read_once(layer))
    return {};
  if (!fn || (fn == Fn::add && !old_bias)) return {};

  const Value scaled =
      fn == Fn::mul
          ? with_inputs(layer.node, {layer.operand(0), rules::folded(layer.operand(1) * unsqueeze(numbers, -1))})[0]
          : layer;
  return {scaled + rules::folded(call(*fn, {old_bias ? old_bias : number(numbers, 0), numbers}))};
}

std::optional<Ints> onnx_pads(const Node& node) {
  const Window window = Window::of(node.attributes());
  Ints pads(2 * window.rank());
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    if (!window.pads[axis].is_constant() || window.pads[axis].constant() < 0) return std::nullopt;
    const std::optional<int64_t> after =
        padding_after(window, axis, node.input(0).shape()[axis + 2], node.attributes().flag("transposed"));
    if (!after) return std::nullopt;
    // ONNX has no pooling window that lies wholly in the padding.
    if (node.is(op::pool) && std::max(window.pads[axis].constant(), *after) >= window.kernel[axis]) return std::nullopt;
    pads[axis] = window.pads[axis].constant();
    pads[window.rank() + axis] = *after;
  }
  return pads;
}

Values spell_windows(const NodePtr& node, const Uses& /*uses*/) {
  if (node->is(op::unpool_nhwc)) return {unpooled(*node)};
  if (node->is(op::roi_pool)) return {pooled_regions(*node)};
  if ((!node->is(op::conv) && !node->is(op::pool)) || onnx_pads(*node)) return {};
  const Attributes& attributes = node->attributes();
  if (attributes.flag("transposed")) return {whole_transposed(*node)};

  Window window = Window::of(attributes);
  const bool takes_largest = node->is(op::pool) && !attributes.flag("average");
  const Value x = explicitly_padded(node->input(0), window, takes_largest ? -HUGE_VAL : 0);
  if (node->is(op::conv)) return {conv(x, node->input(1), window, attributes.integer("groups"))};
  const Value pooled = pool(x, window, takes_largest ? Pooling::max : Pooling::average);
  if (attributes.flag("count_padding")) return {pooled};
  // The mean of ones is the share of each window that is not padding. A window with none gives 0.
  window = Window::of(attributes);
  const Value ones =
      explicitly_padded(expand(number(x, 1), Shape{1, 1} + axes_of(node->input(0).shape(), 2)), window, 0);
  const Value share = pool(ones, window, Pooling::average);
  return {call(Fn::select, {share, takes_largest ? pooled : pooled / share, number(x, 0)})};
}

}  // namespace cntk::converter
