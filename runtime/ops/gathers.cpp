#include "ops/gathers.h"

#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

Types infer_gather_2d(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 3);
  Shape shape = inputs[0].shape;
  for (const int i : {0, 1}) {
    expect_indices(inputs[1 + i], "the indices");
    expect_rank(inputs[1 + i], 1, "the indices");
    shape[normalized_axis(attributes.integer("axis") + i, shape.size())] = inputs[1 + i].shape[0];
  }
  return {{computed_as(inputs[0].dtype), shape}};
}

Values decompose_gather_2d(const Node& node) {
  const auto axis = static_cast<int>(node.attributes().integer("axis"));
  const double fill = node.attributes().real("fill");
  return {gather(gather(node.input(0), node.input(1), axis, fill), node.input(2), axis + 1, fill)};
}

Types infer_weighted_gather(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 3);
  expect_indices(inputs[1], "the indices");
  expect_shape(inputs[2], inputs[1].shape, "the weights");
  const Shape& data = inputs[0].shape;
  const int axis = normalized_axis(attributes.integer("axis"), data.size());
  return {{common_real_type({inputs[0], inputs[2]}),
           axes_of(data, 0, axis) + axes_of(inputs[1].shape, 1) + axes_of(data, axis + 1)}};
}

Values decompose_weighted_gather(const Node& node) {
  const auto axis = static_cast<int>(node.attributes().integer("axis"));
  const Value weights = reshape(node.input(2), node.input(2).shape() + Shape(node.input(0).rank() - axis - 1, 1));
  return {squeeze(reduce(gather(node.input(0), node.input(1), axis) * weights, "sum", {axis}), axis)};
}

}  // namespace

const Operation op::gather_2d{.name = "Gather2D",
                              .summary = "Picks positions of two neighbouring axes in one pass",
                              .attributes = "axis fill",
                              .infer = infer_gather_2d,
                              .decompose = decompose_gather_2d};

const Operation op::weighted_gather{.name = "WeightedGather",
                                    .summary = "Weighted sums of a few positions of an axis, as in interpolation",
                                    .attributes = "axis",
                                    .infer = infer_weighted_gather,
                                    .decompose = decompose_weighted_gather};

}  // namespace cntk
