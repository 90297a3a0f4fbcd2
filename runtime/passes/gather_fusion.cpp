// Padding and interpolation arrive as gathers and arithmetic, each a pass over the whole tensor. These rules join them.

#include <algorithm>

#include "ops/elementwise.h"
#include "ops/gathers.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"
#include "passes/passes.h"
#include "passes/rules.h"

namespace cntk {
namespace {

int64_t axis_of(const Value& value) { return value.attributes().integer("axis"); }

Value gather_2d(const Value& outer, const Uses& uses) {
  if (!outer.is(op::gather) || !outer.operand(0).is(op::gather)) return {};
  const Value& inner = outer.operand(0);
  const double fill = outer.attributes().real("fill");
  if (!uses.read_once(inner) || std::abs(axis_of(outer) - axis_of(inner)) != 1 || outer.operand(1).rank() != 1 ||
      inner.operand(1).rank() != 1 || inner.attributes().real("fill") != fill)
    return {};
  const auto [first, second] =
      std::minmax(inner, outer, [](const Value& a, const Value& b) { return axis_of(a) < axis_of(b); });
  return apply(op::gather_2d, {inner.operand(0), first.operand(1), second.operand(1)},
               {{"axis", axis_of(first)}, {"fill", fill}});
}

/// Cropping an image is two slices.
Value cropped(const Value& outer, const Uses& uses) {
  const auto is_crop = [](const Value& x) {
    return x.is(op::slice) && x.attributes().integer("step") == 1 && axis_of(x) > 0;
  };
  if (!is_crop(outer) || outer.rank() < 4 || !is_real(outer.dtype())) return {};
  const Value& inner = outer.operand(0);
  if (!is_crop(inner) || !uses.read_once(inner) || axis_of(outer) != axis_of(inner) + 1 ||
      inner.operand(0).is(op::constant))
    return {};
  const auto positions = [](const Value& x) {
    const Shape& range = x.attributes().shape("range");
    return iota(range[1]) + size_value(range[0]);
  };
  return apply(op::gather_2d, {inner.operand(0), positions(inner), positions(outer)},
               {{"axis", axis_of(inner)}, {"fill", 0.0}});
}

/// Indices and weights [taps, ...] along an axis of some data.
struct Taps {
  Value data, indices, weights;
  int64_t axis = 0;
};

/// A gather times weights that vary only with its indices is one tap.
Taps weighted(const Value& product, const Uses& uses) {
  for (int side = 0; side < 2 && function_of(*product.node) == Fn::mul && uses.read_once(product); ++side) {
    const Value& picked = product.operand(side);
    if (!picked.is(op::gather) || picked.attributes().real("fill") != 0 || !uses.read_once(picked) ||
        picked.type() != product.type() || !is_real(product.dtype()))
      continue;
    const Value& indices = picked.operand(1);
    const Value& weights = product.operand(1 - side);
    const Shape full = Shape(product.rank() - weights.rank(), 1) + weights.shape();
    const Shape own = axes_of(full, axis_of(picked), axis_of(picked) + indices.rank());
    if (full != Shape(axis_of(picked), 1) + own + Shape(product.rank() - axis_of(picked) - indices.rank(), 1)) continue;
    return {picked.operand(0), unsqueeze(indices, 0), unsqueeze(expand(reshape(weights, own), indices.shape()), 0),
            axis_of(picked)};
  }
  return {};
}

Taps taps_of(const Value& term, const Uses& uses) {
  if (!term.is(op::weighted_gather) || !uses.read_once(term)) return weighted(term, uses);
  return {term.operand(0), term.operand(1), term.operand(2), axis_of(term)};
}

Value weighted_gather(const Value& sum, const Uses& uses) {
  const auto fused = [](const Taps& taps) {
    return apply(op::weighted_gather, {taps.data, taps.indices, taps.weights}, {{"axis", taps.axis}});
  };
  if (sum.is(op::reduce) && sum.attributes().text("kind") == "sum") {
    Taps taps = weighted(sum.operand(0), uses);
    const auto along = static_cast<int>(axis_of(sum) - taps.axis);
    if (!taps.data || along < 0 || along >= taps.indices.rank() - 1) return {};
    for (Value* table : {&taps.indices, &taps.weights}) *table = move_axis(squeeze(*table, 0), along, 0);
    return reshape(fused(taps), sum.shape());
  }
  if (function_of(*sum.node) != Fn::add) return {};
  const Taps a = taps_of(sum.operand(0), uses);
  const Taps b = taps_of(sum.operand(1), uses);
  if (!a.data || a.data != b.data || a.axis != b.axis || sum.operand(0).type() != sum.operand(1).type()) return {};
  const auto joined = [](const Value& earlier, const Value& later) {
    Values parts = earlier.is(op::concat) && axis_of(earlier) == 0 ? earlier.node->inputs() : Values{earlier};
    parts.push_back(later);
    return concat(parts, 0);
  };
  return fused({a.data, joined(a.indices, b.indices), joined(a.weights, b.weights), a.axis});
}

/// A change of layout after an enlargement is cheaper before it, unless that has it pick single numbers.
Values transpose_before_enlarging(const NodePtr& node, const Uses& uses) {
  if (!node->is(op::transpose)) return {};
  const Value& enlarged = node->input(0);
  if (!enlarged.is(op::weighted_gather) || enlarged.operand(1).rank() != 2 || !uses.read_once(enlarged)) return {};
  const Ints& order = node->attributes().ints("perm");
  const int64_t axis = std::ranges::find(order, axis_of(enlarged)) - order.begin();
  const Dim growth = enlarged.shape()[axis_of(enlarged)] - enlarged.operand(0).shape()[axis_of(enlarged)];
  if (axis == enlarged.rank() - 1 || (0 - growth).never_negative()) return {};
  return {apply(op::weighted_gather, {transpose(enlarged.operand(0), order), enlarged.operand(1), enlarged.operand(2)},
                {{"axis", axis}})};
}

}  // namespace

void fuse_gathers(Graph& graph, const Target& target) {
  const Rule fuse = [&](const NodePtr& node, const Uses& uses) -> Values {
    Value fused = gather_2d({node, 0}, uses);
    if (!fused) fused = cropped({node, 0}, uses);
    if (!fused) fused = weighted_gather({node, 0}, uses);
    return fused && target.accepts(*(fused.is(op::reshape) ? fused.operand(0) : fused).node) ? Values{fused} : Values{};
  };
  if (rewrite(graph, fuse)) rewrite(graph, std::vector<Rule>{rules::fold_constants, transpose_before_enlarging});
}

}  // namespace cntk
