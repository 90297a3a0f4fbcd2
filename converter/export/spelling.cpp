#include "converter/export/spelling.h"

#include <algorithm>
#include <unordered_set>

#include "converter/export/verbatim.h"
#include "converter/export/windows.h"
#include "ops/elementwise.h"
#include "ops/leaves.h"
#include "ops/movement.h"
#include "ops/scan.h"
#include "ops/sequences.h"
#include "passes/passes.h"
#include "passes/rules.h"

namespace cntk::converter {
namespace {

/// Before folding hides them: padding of data becomes Pad.
void keep_pads(Graph& graph) {
  std::unordered_set<const Node*> from_data;
  rewrite(graph, [&](const NodePtr& node, const Uses&) -> Values {
    const auto is_data = [&](const Value& input) {
      return input.is(op::input) || from_data.contains(input.node.get());
    };
    if (std::ranges::none_of(node->inputs(), is_data)) return {};
    from_data.insert(node.get());
    if (!node->is(op::gather) || !node->input(1).is(op::pad_index)) return {};
    const Value& x = node->input(0);
    const Attributes& padding = node->input(1).attributes();
    if (padding.text("mode") == "symmetric") return {};
    Ints amounts(size_t{2} * x.rank());
    amounts[node->attributes().integer("axis")] = padding.ints("amounts")[0];
    amounts[node->attributes().integer("axis") + x.rank()] = padding.ints("amounts")[1];
    const Value padded = verbatim("Pad", {x, constant(Tensor::of(amounts)), number(x, node->attributes().real("fill"))},
                                  node->types()[0], {{"mode", padding.text("mode")}});
    from_data.insert(padded.node.get());
    return {padded};
  });
}

Values lower_shift(const NodePtr& node, const Uses& /*uses*/) {
  return node->is(op::shift) ? node->operation().decompose(*node) : Values{};
}

Values lower_one_hot(const NodePtr& node, const Uses& /*uses*/) {
  return node->is(op::one_hot) ? node->operation().decompose(*node) : Values{};
}

Value where(Fn test, const Value& a, const Value& b, const Value& then, const Value& otherwise) {
  return call(Fn::select, {call(test, {a, b}), then, otherwise});
}

Values spell_function(const NodePtr& node, const Uses& /*uses*/) {
  const std::optional<Fn> fn = function_of(*node);
  if (!fn) return {};
  const Value& a = node->inputs().front();
  const Value& b = node->inputs().back();
  const Value zero = number(a, 0);
  switch (*fn) {
    case Fn::guarded_log:
      return {where(Fn::less, a, number(a, 1e-37F), number(a, -85.1F), call(Fn::log, {a}))};
    case Fn::guarded_sqrt:
      return {call(Fn::sqrt, {call(Fn::max, {a, zero})})};
    case Fn::guarded_reciprocal:
      return {where(Fn::equal, a, zero, zero, number(a, 1) / a)};
    case Fn::guarded_pow:
      return {where(Fn::equal, a, zero, call(Fn::equal, {b, zero}), call(Fn::pow, {a, b}))};
    case Fn::not_equal:
      return {1 - call(Fn::equal, {a, b})};
    case Fn::clip:
      return {where(Fn::less, a, node->input(1), node->input(1), call(Fn::min, {a, b}))};
    case Fn::log_add_exp: {
      const Value gap = where(Fn::equal, a, b, zero, -call(Fn::abs, {a - b}));
      return {call(Fn::max, {a, b}) + verbatim("Softplus", {gap}, gap.type())};
    }
    default:
      return {};
  }
}

bool is_always_in_range(const Value& indices, const Dim& extent) {
  const Tensor* fixed = constant_of(indices);
  if (fixed == nullptr || !extent.is_constant()) return indices.is(op::check_index);
  return std::ranges::all_of(fixed->to_ints(), [&](int64_t index) { return index >= 0 && index < extent.constant(); });
}

/// ONNX's Gather fails where ours fills.
Values guard_gather(const NodePtr& node, const Uses& /*uses*/) {
  if (!node->is(op::gather)) return {};
  const auto axis = static_cast<int>(node->attributes().integer("axis"));
  const Value& data = node->input(0);
  const Value& indices = node->input(1);
  if (is_always_in_range(indices, data.dim(axis))) return {};
  const Value nearest = call(Fn::max, {call(Fn::min, {indices, size_value(data.dim(axis) - 1)}), number(indices, 0)});
  const Value in_range =
      reshape(call(Fn::equal, {indices, nearest}), indices.shape() + Shape(data.rank() - axis - 1, 1));
  const Value picked = gather(data, checked_index(nearest, data.dim(axis), false), axis);
  return {call(Fn::select, {cast(in_range, data.dtype()), picked, number(data, node->attributes().real("fill"))})};
}

}  // namespace

void simplify_for_export(Graph& graph) {
  using namespace rules;  // NOLINT(google-build-using-namespace)
  prune_scans(graph);
  keep_pads(graph);
  simplify_with(
      graph,
      {fold_constants, drop_identity, lower_shift, merge_transposes, make_dense, make_lookup, fold_affine_after_layer,
       fold_affine_before_dense, fold_affine_after_convolution, tidy_feeds, hoist_invariants},
      {split_dense_of_concat, slice_before_elementwise});
}

void spell_out(Graph& graph) {
  const Rule fold = [](const NodePtr& node, const Uses& uses) {
    return node->is(kVerbatim) ? Values{} : rules::fold_constants(node, uses);
  };
  simplify_with(graph,
                {fold, rules::drop_identity, rules::merge_transposes, rules::transpose_to_reshape, lower_one_hot,
                 spell_function, spell_windows, guard_gather},
                {});
}

}  // namespace cntk::converter
