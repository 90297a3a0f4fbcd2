// Products, convolution and pooling.

#include <array>

#include "autodiff/rules.h"
#include "graph/operation.h"
#include "ops/conv_pool.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/shape_ops.h"
#include "ops/training.h"

namespace cntk::autodiff {
namespace {

/// Frozen weights are transposed once, by the passes, and then packed.
Value times_transposed(const Value& x, const Value& weights) {
  return weights.is(op::constant) ? matmul(x, transpose(weights, {1, 0})) : gemm(x, weights, false, true);
}

Values multiplying(const Backward& b) {
  const Value& x = b.input(0);
  const Value& weights = b.input(1);
  if (weights.rank() > 2)
    return {matmul(b.gradient(), move_axis(weights, -1, -2)), matmul(move_axis(x, -1, -2), b.gradient())};
  const Dim rows = product(axes_of(x.shape(), 0, x.rank() - 1));
  const Value g = reshape(b.gradient(), {rows, weights.dim(1)});
  return {reshape(times_transposed(g, weights), x.shape()), gemm(reshape(x, {rows, weights.dim(0)}), g, true, false)};
}

Values multiplying_transposed(const Backward& b) {
  const bool first = b.attributes().flag("transpose_a");
  const bool second = b.attributes().flag("transpose_b");
  const Value g = b.gradient();
  return {first ? gemm(b.input(1), g, second, true) : gemm(g, b.input(1), false, !second),
          second ? gemm(g, b.input(0), true, first) : gemm(b.input(0), g, !first, false)};
}

/// A convolution and its transpose are each other's gradient, with the same weights.
Values convolving(const Backward& b) {
  const Value& x = b.input(0);
  const Value g = b.gradient();
  const bool transposed = b.attributes().flag("transposed");
  const Attributes mirrored =
      b.attributes().with("output", axes_of(x.shape(), 1, x.rank() - 1)).with("transposed", !transposed);
  return {apply(op::conv_nhwc, {g, b.input(kWeights), zeros(x.dtype(), {x.dim(-1).constant()})}, mirrored),
          transposed ? apply(op::conv_weight_gradient, {g, x}, mirrored)
                     : apply(op::conv_weight_gradient, {x, g}, b.attributes()),
          sum_to(g, b.input(kBias).shape())};
}

/// For an operation that has picked each element of its result from the position `sources` of its first operand.
Value pass_to_sources(const Backward& b, const Value& sources) {
  const Value flat = flatten_from(sources, 0);
  const Shape& shape = b.input(0).shape();
  return reshape(add_into_rows(reshape(b.gradient(), {flat.dim(0), 1}), flat, product(shape)), shape);
}

Values unpooling(const Backward& b) {
  if (!b.node->operation().decompose(*b.node).empty()) {
    // The windows don't meet. Each holds one element that was filled, so its sum is that element.
    const Value ones = expand(number(b.gradient(), 1), b.input(0).shape());
    const Value filled = b.gradient() * apply(op::unpool_nhwc, {ones, b.input(1)}, b.attributes());
    const Value means = apply(op::pool_nhwc, {filled}, b.attributes().with("average", 1).with("count_padding", 1));
    return {means * static_cast<double>(element_count(b.attributes().ints("kernel")))};
  }
  // Unpooling the elements' numbers tells where each has gone.
  const Shape& shape = b.input(0).shape();
  const Value numbers = reshape(cast(iota(product(shape)), DType::f64) + 1, shape);
  const Value placed = apply(op::unpool_nhwc, {numbers, cast(b.input(1), DType::f64)}, b.attributes());
  return {pass_to_sources(b, cast(placed + -1, DType::i64))};
}

Values pooling(const Backward& b) { return {apply(op::pool_gradient, {b.input(0), b.gradient()}, b.attributes())}; }

Values pooling_regions(const Backward& b) {
  return {pass_to_sources(b, apply(op::roi_pool, b.node->inputs(), b.attributes().with("locates", 1)))};
}

constexpr auto kRules = std::to_array<GradientRule>({
    {&op::conv_nhwc, convolving},
    {&op::gemm, multiplying_transposed},
    {&op::matmul, multiplying},
    {&op::pool_nhwc, pooling},
    {&op::roi_pool, pooling_regions},
    {&op::unpool_nhwc, unpooling},
});

}  // namespace

std::span<const GradientRule> layer_rules() { return kRules; }

}  // namespace cntk::autodiff
