#include <algorithm>
#include <array>

#include "autodiff/rules.h"
#include "graph/operation.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/sequences.h"
#include "ops/shape_ops.h"

namespace cntk::autodiff {
namespace {

int axis_of(const Node& node) { return static_cast<int>(node.attributes().integer("axis")); }

/// Slices of one axis that follow each other, with zeros between them. Takes from `parts` those that it uses.
Value join_neighbours(std::vector<SliceGradient>& parts) {
  const int axis = axis_of(*parts[0].slice);
  Type gap = parts[0].slice->input(0).type();
  const Dim extent = gap.shape[axis];
  Values pieces;
  Dim end = 0;
  const auto fill_up_to = [&](const Dim& position) {
    gap.shape[axis] = position - end;
    if (position != end) pieces.push_back(zeros_like(gap));
  };
  std::erase_if(parts, [&](const SliceGradient& part) {
    const Shape& range = part.slice->attributes().shape("range");
    const bool follows = pieces.empty() || ((range[0] - end).is_constant() && (range[0] - end).constant() >= 0);
    if (!follows || axis_of(*part.slice) != axis || part.slice->attributes().integer("step") != 1) return false;
    fill_up_to(range[0]);
    pieces.push_back(part.gradient);
    end = range[0] + range[1];
    return true;
  });
  fill_up_to(extent);
  return concat(pieces, axis);
}

Value spread_out(const SliceGradient& part) {
  const int axis = axis_of(*part.slice);
  const Value step = size_value(part.slice->attributes().integer("step"));
  const Value distances = iota(part.slice->input(0).dim(axis)) - size_value(part.slice->attributes().shape("range")[0]);
  const Value is_taken = call(Fn::equal, {distances / step * step, distances});
  return gather(part.gradient, call(Fn::select, {is_taken, distances / step, number(step, -1)}), axis);
}

Values joining(const Backward& b) {
  const int axis = axis_of(*b.node);
  Values gradients;
  Dim start = 0;
  for (const Value& part : b.node->inputs())
    gradients.push_back(slice(b.gradient(), axis, std::exchange(start, start + part.dim(axis)), part.dim(axis)));
  return gradients;
}

Values gathering(const Backward& b) {
  const int axis = axis_of(*b.node);
  const Shape outer = axes_of(b.input(0).shape(), 0, axis);
  const Shape inner = axes_of(b.input(0).shape(), axis + 1);
  const Dim& extent = b.input(0).dim(axis);
  const Value indices = flatten_from(b.input(1), 0);
  const Value picked = move_axis(reshape(b.gradient(), outer + indices.shape() + inner), axis, 0);
  const Value sums = add_into_rows(flatten_from(picked, 1), indices, extent);
  return {move_axis(reshape(sums, Shape{extent} + outer + inner), 0, axis)};
}

/// The sources in the order of their targets, and the offsets of each target's run.
Values group_by(const Value& targets, const Dim& count) {
  return apply_all(op::scatter_index, {targets}, {{"count", Shape{count}}, {"drops_strays", 1}});
}

Value sum_runs(const Value& x, const Value& offsets, const Value& rows, const Value& factors) {
  return apply(op::lookup, {offsets, x, expand(number(x, 0), {x.dim(1)}), rows, factors});
}

Value row_of_each_entry(const Value& starts, const Value& indices) {
  return apply(op::owner_index, {starts}, {{"shape", indices.shape()}});
}

Values densifying(const Backward& b) {
  const Value places = row_of_each_entry(b.input(0), b.input(1)) * size_value(b.result().dim(1)) + b.input(1);
  return {{}, {}, gather(flatten_from(b.gradient(), 0), places)};
}

/// The table's gradient is a look-up too, with the sparse rows transposed.
Values looking_up(const Backward& b) {
  const Value& table = b.input(kWeights);
  const Value& indices = b.input(3);
  const Value& values = b.input(4);
  const Value rows = row_of_each_entry(b.input(0), indices);
  const Values groups = group_by(indices, table.dim(0));
  const Value matches = gather(b.gradient(), rows) * gather(table, indices);
  return {{},
          sum_runs(b.gradient(), groups[1], gather(rows, groups[0]), gather(values, groups[0])),
          sum_to(b.gradient(), b.input(kBias).shape()),
          {},
          reshape(sum_to(matches, {values.dim(0), 1}), values.shape())};
}

constexpr auto kRules = std::to_array<GradientRule>({
    {&op::concat, joining},
    {&op::densify, densifying},
    {&op::gather, gathering},
    {&op::lookup, looking_up},
    {&op::reshape, [](const Backward& b) { return Values{reshape(b.gradient(), b.input(0).shape())}; }},
    {&op::transpose,
     [](const Backward& b) {
       return Values{transpose(b.gradient(), inverse_permutation(b.attributes().ints("perm")))};
     }},
});

}  // namespace

Value join_slices(std::vector<SliceGradient> parts) {
  std::ranges::stable_sort(parts, {}, [](const SliceGradient& part) {
    const Dim& start = part.slice->attributes().shape("range")[0];
    return start.is_constant() ? start.constant() : INT64_MAX;
  });
  Value sum;
  while (!parts.empty()) {
    const bool is_strided = parts[0].slice->attributes().integer("step") != 1;
    const Value term = is_strided ? spread_out(parts[0]) : join_neighbours(parts);
    if (is_strided) parts.erase(parts.begin());
    sum = sum ? sum + term : term;
  }
  return sum;
}

Value add_into_rows(const Value& x, const Value& targets, const Dim& count) {
  const Values groups = group_by(targets, count);
  return sum_runs(x, groups[1], groups[0], expand(number(x, 1), targets.shape()));
}

std::span<const GradientRule> movement_rules() { return kRules; }

}  // namespace cntk::autodiff
