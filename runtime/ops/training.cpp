#include "ops/training.h"

#include "graph/operation.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

Types infer_gemm(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 2);
  expect_rank(inputs[0], 2, "the left operand");
  expect_rank(inputs[1], 2, "the right operand");
  const size_t outer_a = attributes.flag("transpose_a") ? 1 : 0;
  const size_t outer_b = attributes.flag("transpose_b") ? 0 : 1;
  Shape expected = inputs[1].shape;
  expected[1 - outer_b] = inputs[0].shape[1 - outer_a];
  expect_shape(inputs[1], expected, "the right operand");
  return {{common_real_type(inputs), {inputs[0].shape[outer_a], inputs[1].shape[outer_b]}}};
}

Values decompose_gemm(const Node& node) {
  const auto operand = [&](size_t position, std::string_view flag) {
    return node.attributes().flag(flag) ? transpose(node.input(position), {1, 0}) : node.input(position);
  };
  return {matmul(operand(0, "transpose_a"), operand(1, "transpose_b"))};
}

Type one_for_each_column(const Types& inputs) {
  expect_rank_at_least(inputs[0], 1, "the operand");
  return {common_real_type(inputs), {inputs[0].shape.back()}};
}

Value reduce_columns(const Value& x, const std::string& kind) {
  const Value rows = reshape(x, {product(axes_of(x.shape(), 0, x.rank() - 1)), x.dim(-1)});
  return squeeze(reduce(rows, kind, {0}), 0);
}

Types infer_moments(const Attributes& /*attributes*/, const Types& inputs) {
  expect_inputs(inputs, 1);
  return Types(2, one_for_each_column(inputs));
}

Values decompose_moments(const Node& node) {
  const Value mean = reduce_columns(node.input(0), "mean");
  const Value deviation = node.input(0) - mean;
  return {mean, reduce_columns(deviation * deviation, "mean")};
}

Types infer_column_sums(const Attributes& /*attributes*/, const Types& inputs) {
  if (inputs.size() == 1) return {one_for_each_column(inputs)};
  expect_inputs(inputs, 3);
  const Type sums = one_for_each_column(inputs);
  expect_shape(inputs[1], inputs[0].shape, "the second operand");
  expect_shape(inputs[2], sums.shape, "the centers");
  return {sums, sums};
}

Values decompose_column_sums(const Node& node) {
  Values sums{reduce_columns(node.input(0), "sum")};
  if (node.inputs().size() > 1) sums.push_back(reduce_columns(node.input(0) * (node.input(1) - node.input(2)), "sum"));
  return sums;
}

Types infer_summed_map(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 3, SIZE_MAX);
  const Type& y = inputs[inputs.size() - 2];
  for (const Type& operand : std::span(inputs).first(inputs.size() - 2)) expect_shape(operand, y.shape, "an operand");
  const Type mapped{attributes.dtype("type"), y.shape};
  Types types = infer_column_sums({}, {mapped, y, inputs.back()});
  types.push_back(mapped);
  return types;
}

Values decompose_summed_map(const Node& node) {
  const Values& inputs = node.inputs();
  const Type& type = node.types().back();
  const Value x = apply(op::elementwise, {inputs.begin(), inputs.end() - 2},
                        {{"code", node.attributes().expression("code")}, {"shape", type.shape}});
  Values results = column_sums(x, inputs[inputs.size() - 2], inputs.back());
  results.push_back(cast(x, type.dtype));
  return results;
}

}  // namespace

const Operation op::gemm{.name = "Gemm",
                         .summary = "A product of two matrices that reads either as its transpose",
                         .attributes = "transpose_a transpose_b",
                         .infer = infer_gemm,
                         .decompose = decompose_gemm};
const Operation op::moments{.name = "Moments",
                            .summary = "The mean and variance of each column",
                            .attributes = "",
                            .infer = infer_moments,
                            .decompose = decompose_moments};
const Operation op::column_sums{.name = "ColumnSums",
                                .summary = "The sum of each column, and of its product with a centred operand",
                                .attributes = "",
                                .infer = infer_column_sums,
                                .decompose = decompose_column_sums};
const Operation op::summed_map{.name = "SummedMap",
                               .summary = "Scalar arithmetic, with the ColumnSums of its result",
                               .attributes = "code type",
                               .infer = infer_summed_map,
                               .decompose = decompose_summed_map};

Value gemm(const Value& a, const Value& b, bool transpose_a, bool transpose_b) {
  return apply(op::gemm, {a, b}, {{"transpose_a", transpose_a}, {"transpose_b", transpose_b}});
}

Values moments(const Value& x) { return apply_all(op::moments, {x}); }

Value column_sums(const Value& x) { return apply(op::column_sums, {x}); }

Values column_sums(const Value& x, const Value& y, const Value& centers) {
  return apply_all(op::column_sums, {x, y, centers});
}

Values summed_map(const Value& x, const Value& y, const Value& centers) {
  Values inputs = x.node->inputs();
  inputs.insert(inputs.end(), {y, centers});
  return apply_all(op::summed_map, inputs, {{"code", x.attributes().expression("code")}, {"type", x.dtype()}});
}

}  // namespace cntk
