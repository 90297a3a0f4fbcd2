#include "ops/normalization.h"

#include "base/error.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

Types infer_normalize(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 3);
  expect_rank_at_least(inputs[0], 1, "the operand");
  if (attributes.has("groups")) {
    expect_rank_at_least(inputs[0], 3, "the operand");
    const int64_t groups = attributes.integer("groups");
    if (groups < 1 || inputs[0].shape.back().constant() % groups != 0)
      fail("the channels do not make {} groups", groups);
  }
  expect_shape(inputs[kWeights], {inputs[0].shape.back()}, "the scale");
  expect_shape(inputs[kBias], {inputs[0].shape.back()}, "the bias");
  return {{common_real_type(inputs), inputs[0].shape}};
}

Value normalized_in_groups(const Value& x, const Attributes& attributes) {
  const Value planes = move_axis(x, -1, 1);
  const int64_t groups = attributes.integer("groups");
  const Value rows =
      reshape(planes, {x.dim(0), groups, floor_div(x.dim(-1), groups) * product(axes_of(planes.shape(), 2))});
  return move_axis(reshape(normalize(rows, attributes.real("epsilon"), attributes.flag("centered")), planes.shape()), 1,
                   -1);
}

Values decompose_normalize(const Node& node) {
  if (node.attributes().has("groups"))
    return {normalized_in_groups(node.input(0), node.attributes()) * node.input(kWeights) + node.input(kBias)};
  Value x = node.input(0);
  if (node.attributes().flag("centered")) x = x - reduce(x, "mean", {-1});
  const Value deviation = call(Fn::sqrt, {reduce(x * x, "mean", {-1}) + node.attributes().real("epsilon")});
  return {x / deviation * node.input(kWeights) + node.input(kBias)};
}

}  // namespace

const Operation op::normalize{.name = "Normalize",
                              .summary = "Layer or RMS normalisation along the last axis, with its scale and bias",
                              .attributes = "epsilon centered groups",
                              .infer = infer_normalize,
                              .decompose = decompose_normalize};

Value normalize(const Value& x, double epsilon, bool centered) {
  const auto row_of = [&](double value) {
    return x.dim(-1).is_constant() ? constant(Tensor::filled(computed_as(x.dtype()), {x.dim(-1).constant()}, value))
                                   : expand(number(x, value), {x.dim(-1)});
  };
  return apply(op::normalize, {x, row_of(1), row_of(0)}, {{"epsilon", epsilon}, {"centered", centered}});
}

}  // namespace cntk
