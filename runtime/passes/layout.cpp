// Convolution and pooling arrive wrapped in transposes to and from channels last. These rules push each transpose
// towards the outputs until it meets its inverse, so the layout is kept from one such node to the next.

#include <algorithm>

#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"
#include "passes/rules.h"

namespace cntk::rules {
namespace {

const Ints& permutation_of(const Value& transposed) { return transposed.attributes().ints("perm"); }

Shape permuted(const Shape& shape, const Ints& permutation) {
  Shape result;
  for (const int64_t axis : permutation) result.push_back(shape[axis]);
  return result;
}

/// Two transposes as one.
Value merged(const Value& transposed, const Ints& permutation) {
  Ints combined;
  for (const int64_t axis : permutation) combined.push_back(permutation_of(transposed)[axis]);
  return transpose(transposed.operand(0), combined);
}

/// What `value` was before it was transposed by `permutation`, if that takes no further copy at run time.
Value before_transpose(const Value& value, const Ints& permutation) {
  const Ints inverse = inverse_permutation(permutation);
  if (value.is(op::transpose) && value.shape().size() == permutation.size()) return merged(value, inverse);
  const Shape full = Shape(permutation.size() - value.rank(), 1) + value.shape();
  if (value.is(op::constant)) return folded(transpose(reshape(value, full), inverse));
  if (is_copy(*value.node) && value.operand(0).is(op::constant)) {
    return expand(cast(before_transpose(value.operand(0), permutation), value.dtype()), permuted(full, inverse));
  }
  const Value moved = transpose(reshape(value, full), inverse);
  const Values relabelled = transpose_to_reshape(moved.node, Uses({}));
  return relabelled.empty() ? Value{} : relabelled[0];
}

}  // namespace

bool leaves_channels_last(const Value& value) {
  if (!value.is(op::transpose)) return false;
  const Ints& order = permutation_of(value);
  return order.size() > 2 && order[0] == 0 && order[1] == std::ssize(order) - 1 &&
         std::is_sorted(order.begin() + 2, order.end());
}

Values merge_transposes(const NodePtr& node, const Uses& /*uses*/) {
  if (!node->is(op::transpose) || !node->input(0).is(op::transpose)) return {};
  return {merged(node->input(0), node->attributes().ints("perm"))};
}

Values sink_transposes(const NodePtr& node, const Uses& /*uses*/) {
  const bool gathers_axis = node->is(op::gather) && node->input(1).rank() == 1;
  const bool has_axis = gathers_axis || node->is(op::concat) || node->is(op::slice) || node->is(op::reduce);
  if (!has_axis && (!node->is(op::elementwise) || node->attributes().has("columns"))) return {};
  Values inputs = node->inputs();
  const std::span data = std::span(inputs).first(gathers_axis ? 1 : inputs.size());
  const auto claim = [&](const Value& input) {
    return !input.is(op::transpose) || input.shape().size() != node->types()[0].shape.size() ? 0
           : leaves_channels_last(input)                                                     ? 2
                                                                                             : 1;
  };
  const auto leader = std::ranges::max_element(data, {}, claim);
  if (leader == data.end() || claim(*leader) == 0) return {};
  const Ints permutation = permutation_of(*leader);
  for (Value& input : data) {
    input = before_transpose(input, permutation);
    if (!input) return {};
  }
  const Attributes& old = node->attributes();
  Values results =
      apply_all(node->operation(), inputs,
                has_axis ? old.with("axis", permutation[old.integer("axis")])
                         : old.with("shape", permuted(old.shape("shape"), inverse_permutation(permutation))));
  for (Value& result : results) result = transpose(result, permutation);
  return results;
}

Values move_into_indices(const NodePtr& node, const Uses& uses) {
  if (!node->is(op::transpose) && !node->is(op::reshape)) return {};
  const Value& rows = node->input(0);
  if (!is_embedding(rows) || !uses.read_once(rows)) return {};
  const Shape& shape = node->types()[0].shape;
  if (shape.empty() || shape.back() != rows.dim(-1)) return {};
  Ints order = node->attributes().ints_or("perm", {});
  if (!order.empty() && order.back() != rows.rank() - 1) return {};
  if (!order.empty()) order.pop_back();
  const auto moved = [&](const Value& indices) {
    return node->is(op::transpose) ? transpose(indices, order) : reshape(indices, axes_of(shape, 0, shape.size() - 1));
  };
  // The check stays next to the Gather, which tells later rules that no row is missing.
  const Value& indices = rows.operand(1);
  return with_inputs(rows.node, {rows.operand(0), indices.is(op::check_index)
                                                      ? with_inputs(indices.node, {moved(indices.operand(0))})[0]
                                                      : moved(indices)});
}

Values transpose_into_weights(const NodePtr& node, const Uses& /*uses*/) {
  if (!node->is(op::dense) || !is_plain_layer({node, 0})) return {};
  const Value& flat = node->input(0);
  if (flat.rank() != 2 || !flat.is(op::reshape) || !flat.operand(0).is(op::transpose)) return {};
  const Value& transposed = flat.operand(0);
  const Shape sample = axes_of(transposed.shape(), 1);
  if (permutation_of(transposed)[0] != 0 || transposed.dim(0) != flat.dim(0) || !is_static(sample)) return {};
  // With the outputs in place of the batch, the weights have the shape of the operand.
  const Value& weights = node->input(kWeights);
  const Value as_operand = reshape(transpose(weights, {1, 0}), Shape{weights.dim(1)} + sample);
  const Value reordered = flatten_from(transpose(as_operand, inverse_permutation(permutation_of(transposed))), 1);
  return {dense(flatten_from(transposed.operand(0), 1), folded(transpose(reordered, {1, 0})), node->input(kBias))};
}

Values transpose_before_dense(const NodePtr& node, const Uses& uses) {
  if (!node->is(op::transpose)) return {};
  const Value& layer = node->input(0);
  const Ints& order = node->attributes().ints("perm");
  if (!layer.is(op::dense) || !is_plain_layer(layer) || !uses.read_once(layer) || order.back() != layer.rank() - 1)
    return {};
  const Value& x = layer.operand(0);
  if (!x.is(op::transpose) && x.dim(-1).constant() >= layer.dim(-1).constant()) return {};
  return {dense(transpose(x, order), layer.operand(kWeights), layer.operand(kBias))};
}

Values transpose_to_reshape(const NodePtr& node, const Uses& /*uses*/) {
  if (!node->is(op::transpose)) return {};
  Ints moved = node->attributes().ints("perm");
  std::erase_if(moved, [&](int64_t axis) { return node->input(0).shape()[axis] == 1; });
  return std::ranges::is_sorted(moved) ? Values{reshape(node->input(0), node->types()[0].shape)} : Values{};
}

}  // namespace cntk::rules
