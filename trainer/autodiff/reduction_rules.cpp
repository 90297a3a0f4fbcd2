#include <array>
#include <functional>

#include "autodiff/rules.h"
#include "base/error.h"
#include "graph/operation.h"
#include "ops/elementwise.h"
#include "ops/reductions.h"
#include "ops/sequences.h"
#include "ops/shape_ops.h"
#include "ops/training.h"

namespace cntk::autodiff {
namespace {

/// How the elements of an operand are grouped into those of a result.
struct Groups {
  std::function<Value(const Value& x, const std::string& kind)> reduce;
  /// Gives each element what its group has.
  std::function<Value(const Value& reduced)> spread;
  Value sizes;
};

Value reduction_gradient(const Backward& b, const Groups& groups) {
  const std::string& kind = b.attributes().text("kind");
  const Value& x = b.input(0);
  if (kind == "sum") return expand(groups.spread(b.gradient()), x.shape());
  if (kind == "mean") return expand(groups.spread(b.gradient() / cast(groups.sizes, x.dtype())), x.shape());
  const Value g = groups.spread(b.gradient());
  const Value y = groups.spread(b.result());
  if (kind == "log_sum_exp") return g * call(Fn::exp, {x - y});
  // As in CNTK, each of several equal extremes gets the whole gradient.
  if (kind != "product") return g * call(Fn::equal, {x, y});

  // The product of the other elements, without dividing by zero.
  const Value is_zero = call(Fn::equal, {x, number(x, 0)});
  const Value others_are_not_zero = call(Fn::equal, {groups.spread(groups.reduce(is_zero, "sum")), is_zero});
  return g * others_are_not_zero * groups.spread(groups.reduce(x + is_zero, "product")) / (x + is_zero);
}

/// 0, 1, 2... along one axis of x.
Value positions_along(const Value& x, int axis) {
  return reshape(iota(x.dim(axis)), Shape{x.dim(axis)} + Shape(x.rank() - axis - 1, 1));
}

Values reducing(const Backward& b) {
  const auto axis = static_cast<int>(b.attributes().integer("axis"));
  if (b.attributes().flag("first_of_ties") && b.attributes().text("kind") == "max") {
    const Value& x = b.input(0);
    // Counted from the end, the first is the largest. That is a faster reduction than finding its position.
    const Value ranks = cast(size_value(x.dim(axis)) - positions_along(x, axis), x.dtype());
    const Value tied = call(Fn::equal, {x, b.result()}) * ranks;
    return {b.gradient() * call(Fn::equal, {reduce(tied, "max", {axis}), ranks})};
  }
  return {reduction_gradient(b, {[&](const Value& x, const std::string& kind) { return reduce(x, kind, {axis}); },
                                 std::identity{}, size_value(b.input(0).shape()[axis])})};
}

Values reducing_segments(const Backward& b) {
  const SequenceAxis axis{b.input(1), b.input(0).dim(0)};
  const Value lengths = slice(axis.offsets, 0, 1, axis.batch()) - slice(axis.offsets, 0, 0, axis.batch());
  return {reduction_gradient(
      b, {[&](const Value& x, const std::string& kind) { return segment_reduce(x, axis.offsets, kind); },
          [&](const Value& reduced) { return broadcast_to_frames(reduced, axis); },
          reshape(lengths, lengths.shape() + Shape(b.input(0).rank() - 1, 1))})};
}

Values accumulating(const Backward& b) {
  const Attributes& given = b.attributes();
  if (given.text("kind") != "sum") refuse("a running product has no gradient");
  return {accumulate(b.gradient(), "sum", static_cast<int>(given.integer("axis")), given.flag("exclusive"),
                     !given.flag("reverse"))};
}

Values top_k_gradient(const Backward& b) {
  const auto axis = static_cast<int>(b.attributes().integer("axis"));
  const Value& x = b.input(0);
  const Value positions = positions_along(x, axis);
  const Value is_chosen = cast(call(Fn::equal, {unsqueeze(b.result(1), axis + 1), positions}), x.dtype());
  return {squeeze(reduce(is_chosen * unsqueeze(b.gradient(), axis + 1), "sum", {axis}), axis)};
}

Values softmax_gradient(const Backward& b) {
  const Value g = b.gradient();
  const Value y = b.result();
  if (b.attributes().flag("log")) return {g - call(Fn::exp, {y}) * reduce(g, "sum", {-1})};
  return {y * (g - reduce(g * y, "sum", {-1}))};
}

Values taking_moments(const Backward& b) {
  const Value& x = b.input(0);
  const Value count = cast(size_value(product(axes_of(x.shape(), 0, x.rank() - 1))), x.dtype());
  return {(x - b.result(0)) * (b.gradient(1) * 2 / count) + b.gradient(0) / count};
}

constexpr auto kRules = std::to_array<GradientRule>({
    {&op::accumulate, accumulating},
    {&op::moments, taking_moments},
    {&op::reduce, reducing},
    {&op::segment_reduce, reducing_segments},
    {&op::softmax, softmax_gradient},
    {&op::top_k, top_k_gradient},
});

}  // namespace

Value sum_to(const Value& x, const Shape& shape) {
  const Shape target = Shape(x.rank() - shape.size(), 1) + shape;
  int leading = 0;
  while (leading < x.rank() - 1 && target[leading] == 1) ++leading;
  const Dim rows = product(axes_of(x.shape(), 0, leading));
  const Shape rest = axes_of(x.shape(), leading);
  const Value sums = rows == 1 ? x : column_sums(reshape(x, {rows, product(rest)}));

  Ints axes;
  for (int axis = leading; axis < x.rank(); ++axis) {
    if (target[axis] == 1) axes.push_back(axis - leading);
  }
  return reshape(reduce(reshape(sums, rest), "sum", axes), shape);
}

std::span<const GradientRule> reduction_rules() { return kRules; }

}  // namespace cntk::autodiff
