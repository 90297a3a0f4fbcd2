// Finds rotary positions, in the two ways that exporters spell them.

#include "ops/rotary.h"

#include "ops/shape_ops.h"
#include "passes/patterns.h"
#include "passes/rules.h"

namespace cntk::rules {
namespace {

/// Every other column, or every column, of one value.
struct Columns {
  explicit Columns(const Value& value) {
    if (!value.is(op::slice) || value.attributes().integer("axis") != value.rank() - 1 ||
        !is_static(value.attributes().shape("range")))
      return;
    source = value.operand(0);
    first = value.attributes().shape("range")[0].constant();
    count = value.dim(-1).constant();
    step = value.attributes().integer("step");
  }

  /// Whether these and `second` are the two members of each pair.
  bool pairs_with(const Columns& second) const {
    return source && source == second.source && count == second.count && step == second.step && first == 0 &&
           ((step == 1 && second.first == count) || (step == 2 && second.first == 1));
  }

  Value source;
  int64_t first = 0, count = 0, step = 0;
};

/// Null unless x is [batch, heads, length, width] or [batch, length, heads, width], and all heads turn alike.
Value rotated(const Value& x, const Value& cosines, const Value& sines, bool is_interleaved) {
  if (x.rank() != 4 || x.dtype() != DType::f32 || cosines.type() != sines.type() || cosines.rank() > 4) return {};
  const Shape angles = Shape(4 - cosines.rank(), 1) + cosines.shape();
  const int heads = angles[1] == 1 && x.dim(1).is_constant() ? 1 : 2;
  const int length = 3 - heads;
  const auto spans = [&](int axis) {
    return angles[axis] == 1 || (x.dim(axis) != 1 && may_equal(angles[axis], x.dim(axis)));
  };
  if (angles[heads] != 1 || !x.dim(heads).is_constant() || x.dim(heads) * x.dim(3) == 0 || !spans(0) || !spans(length))
    return {};
  const Value by_tokens = move_axis(x, heads, 2);
  const Shape table{angles[0], angles[length], angles[3]};
  const Value result = apply(op::rotary, {flatten_from(by_tokens, 2), reshape(cosines, table), reshape(sines, table)},
                             {{"heads", x.dim(heads).constant()},
                              {"width", x.dim(3).constant()},
                              {"column", int64_t{0}},
                              {"interleaved", is_interleaved}});
  return move_axis(reshape(result, by_tokens.shape()), 2, heads);
}

/// The other factor, if the value is a product with this one.
Value cofactor(const Value& product, const Value& factor) {
  if (!is_call(product, Fn::mul)) return {};
  return product.operand(0) == factor   ? product.operand(1)
         : product.operand(1) == factor ? product.operand(0)
                                        : Value{};
}

/// x * cos + concat(-second half, first half) * sin
Value match_swapped_halves(const Value& sum) {
  for (const size_t way : {0, 1, 2, 3}) {
    const Value& turned = sum.operand(way / 2);
    if (!is_call(turned, Fn::mul)) continue;
    const Value& swapped = turned.operand(way % 2);
    if (!swapped.is(op::concat) || swapped.node->inputs().size() != 2 ||
        swapped.attributes().integer("axis") != sum.rank() - 1 || !is_call(swapped.operand(0), Fn::neg))
      continue;
    const Columns first(swapped.operand(1));
    if (!first.pairs_with(Columns(swapped.operand(0).operand(0))) || first.step != 1) continue;
    const Value cosines = cofactor(sum.operand(1 - way / 2), first.source);
    if (cosines && first.source.type() == sum.type() && sum.dim(-1) == 2 * first.count && cosines.rank() > 0 &&
        cosines.dim(-1) == sum.dim(-1))
      return rotated(first.source, cosines, turned.operand(1 - way % 2), false);
  }
  return {};
}

/// a * cos - b * sin and a * sin + b * cos, where a and b are columns `step` apart.
Value match_pairs(const Value& real, const Value& imaginary, int64_t step) {
  if (!is_call(real, Fn::sub) || !is_call(imaginary, Fn::add) || !is_call(real.operand(0), Fn::mul) ||
      !is_call(real.operand(1), Fn::mul))
    return {};
  for (const size_t way : {0, 1, 2, 3}) {
    const Value& a = real.operand(0).operand(way / 2);
    const Value& cosines = real.operand(0).operand(1 - way / 2);
    const Value& b = real.operand(1).operand(way % 2);
    const Value& sines = real.operand(1).operand(1 - way % 2);
    const auto is_imaginary = [&](size_t side) {
      return cofactor(imaginary.operand(side), a) == sines && cofactor(imaginary.operand(1 - side), b) == cosines;
    };
    const Columns first(a);
    if (first.pairs_with(Columns(b)) && first.step == step && (is_imaginary(0) || is_imaginary(1)) &&
        a.type() == real.type() && cosines.rank() > 0 && cosines.dim(-1) == first.count)
      return rotated(slice(first.source, -1, 0, 2 * first.count), cosines, sines, step == 2);
  }
  return {};
}

}  // namespace

Values recognize_rotary(const NodePtr& node, const Uses& /*uses*/) {
  const Value whole{node, 0};
  if (function_of(*node) == Fn::add) {
    const Value found = match_swapped_halves(whole);
    return found ? Values{found} : Values{};
  }
  if (!node->is(op::concat) || node->inputs().size() < 2 || node->attributes().integer("axis") != whole.rank() - 1)
    return {};
  Values parts = node->inputs();
  const auto is_stacked = [](const Value& x) {
    return x.is(op::reshape) && x.shape() == x.operand(0).shape() + Shape{1};
  };
  if (parts.size() == 2 && is_stacked(parts[0]) && is_stacked(parts[1])) {
    const Value found = match_pairs(parts[0].operand(0), parts[1].operand(0), 2);
    return found ? Values{reshape(found, whole.shape())} : Values{};
  }
  parts[1] = match_pairs(parts[0], parts[1], 1);
  return parts[1] ? Values{concat({parts.begin() + 1, parts.end()}, -1)} : Values{};
}

}  // namespace cntk::rules
