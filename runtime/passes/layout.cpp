// Convolution and pooling arrive wrapped in transposes to and from channels last. These rules push each transpose
// towards the outputs until it meets its inverse, so the layout is kept from one such node to the next.

#include <algorithm>
#include <numeric>

#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"
#include "passes/patterns.h"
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

/// Neighbouring axes before a Reshape, and those after it that hold the same elements. Axes of size 1 are left out.
struct Regrouping {
  Ints before, after;
};

/// As many groups as can be told apart. None if the sizes can't be matched.
std::vector<Regrouping> regroupings(const Shape& from, const Shape& to) {
  const auto long_axes = [](const Shape& shape) {
    Ints axes(shape.size());
    std::iota(axes.begin(), axes.end(), 0);
    std::erase_if(axes, [&](int64_t axis) { return shape[axis] == 1; });
    return axes;
  };
  std::vector<Regrouping> groups;
  Regrouping group;
  const Ints after = long_axes(to);
  auto next = after.begin();
  for (const int64_t axis : long_axes(from)) {
    group.before.push_back(axis);
    const Dim count = product(permuted(from, group.before));
    for (auto end = next; end != after.end();) {
      group.after.assign(next, ++end);
      if (product(permuted(to, group.after)) != count) continue;
      groups.push_back(std::exchange(group, {}));
      next = end;
      break;
    }
  }
  return group.before.empty() && next == after.end() ? groups : std::vector<Regrouping>{};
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

Value with_transpose_outermost(const Value& value, bool may_copy) {
  if (!value.is(op::reshape) || !value.operand(0).is(op::transpose)) return value;
  const Value& transposed = value.operand(0);
  std::vector<Regrouping> groups = regroupings(transposed.shape(), value.shape());
  if (groups.empty()) return value;
  for (Regrouping& group : groups) {
    for (int64_t& axis : group.before) axis = permutation_of(transposed)[axis];
  }
  std::ranges::sort(groups, {}, [](const Regrouping& group) { return std::ranges::min(group.before); });
  Ints inner;
  Ints outer;
  for (const auto& [before, after] : groups) {
    inner.insert(inner.end(), before.begin(), before.end());
    outer.insert(outer.end(), after.begin(), after.end());
  }
  const bool copies = !std::ranges::is_sorted(inner);
  const Value& source = transposed.operand(0);
  for (int axis = 0; axis < source.rank(); ++axis) {
    if (source.dim(axis) == 1) inner.insert(inner.begin(), axis);
  }
  // An axis of size 1 can lie anywhere. It is put where it would be in an image with channels last.
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (value.dim(axis) != 1) continue;
    const auto after_previous = std::ranges::find(outer, axis == 2 ? 0 : axis - 1);
    outer.insert(axis == 0 ? outer.begin() : after_previous + 1, axis);
  }
  const Value regrouped = reshape(copies ? transpose(source, inner) : source, permuted(value.shape(), outer));
  const Value result = transpose(regrouped, inverse_permutation(outer));
  return !copies || (may_copy && value.rank() > 3 && leaves_channels_last(result)) ? result : value;
}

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

Values merge_transposes_across_reshape(const NodePtr& node, const Uses& /*uses*/) {
  if (!node->is(op::transpose) || !node->input(0).is(op::reshape) || !node->input(0).operand(0).is(op::transpose))
    return {};
  const Ints& order = node->attributes().ints("perm");
  const Value& reshaped = node->input(0);
  if (const Value x = with_transpose_outermost(reshaped, false); x != reshaped)
    return {x.is(op::transpose) ? merged(x, order) : transpose(x, order)};
  // If the Reshape only merges axes, this Transpose can as well move their parts.
  const Value& first = reshaped.operand(0);
  const std::vector<Regrouping> groups = regroupings(first.shape(), reshaped.shape());
  Ints parts;
  for (int axis = 0; axis < first.rank(); ++axis) {
    if (first.dim(axis) == 1) parts.push_back(axis);
  }
  for (const int64_t axis : order) {
    const auto group = std::ranges::find(groups, Ints{axis}, &Regrouping::after);
    if (group != groups.end()) parts.insert(parts.end(), group->before.begin(), group->before.end());
  }
  return std::ssize(parts) == first.rank() ? Values{reshape(merged(first, parts), node->types()[0].shape)} : Values{};
}

Values sink_transposes(const NodePtr& node, const Uses& /*uses*/) {
  const bool gathers_axis = node->is(op::gather) && node->input(1).rank() == 1;
  const bool has_axis = gathers_axis || node->is(op::concat) || node->is(op::slice) || node->is(op::reduce);
  if (!has_axis && (!node->is(op::elementwise) || node->attributes().has("columns"))) return {};
  Values inputs = node->inputs();
  const std::span data = std::span(inputs).first(gathers_axis ? 1 : inputs.size());
  for (Value& input : data) {
    if (input.shape().size() == node->types()[0].shape.size()) input = with_transpose_outermost(input, true);
  }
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

Values split_over_concat(const NodePtr& node, const Uses& uses) {
  const auto joins_layers = [&](const Value& x) {
    return x.is(op::concat) && x.attributes().integer("axis") == x.rank() - 1 && uses.read_once(x) &&
           std::ranges::all_of(x.node->inputs(),
                               [&](const Value& y) { return is_plain_layer(y) && uses.read_once(y); });
  };
  const std::optional<Fn> fn = function_of(*node);
  if (!fn || std::ranges::none_of(node->inputs(), joins_layers)) return {};
  const std::optional<ChannelStep> step = match_channel_step(*node);
  if (!step && node->inputs().size() != 1) return {};
  Values parts = (step ? step->operand : node->input(0)).node->inputs();
  Dim column = 0;
  for (Value& part : parts) {
    Values operands{part};
    if (step) operands.push_back(folded(slice(step->channels, 0, column, part.dim(-1))));
    column = column + part.dim(-1);
    part = call(*fn, operands);
  }
  return {concat(parts, -1)};
}

Values transpose_to_reshape(const NodePtr& node, const Uses& /*uses*/) {
  if (!node->is(op::transpose)) return {};
  Ints moved = node->attributes().ints("perm");
  std::erase_if(moved, [&](int64_t axis) { return node->input(0).shape()[axis] == 1; });
  return std::ranges::is_sorted(moved) ? Values{reshape(node->input(0), node->types()[0].shape)} : Values{};
}

}  // namespace cntk::rules
