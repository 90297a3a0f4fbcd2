// Rules that find attention, and let it read its operands where the projections left them.

#include "ops/attention.h"

#include <algorithm>
#include <cmath>

#include "ops/matmul.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"
#include "passes/patterns.h"
#include "passes/rules.h"

namespace cntk::rules {
namespace {

/// Whether the value is a stack of matrices, stacked in another way: [batch * heads, ...] for [batch, heads, ...].
bool is_restacked(const Value& value) {
  return value.is(op::reshape) && value.rank() > 2 && value.operand(0).rank() > 2 &&
         value.dim(-1) == value.operand(0).dim(-1) && value.dim(-2) == value.operand(0).dim(-2);
}

Value unstacked(const Value& value) { return is_restacked(value) ? value.operand(0) : value; }

/// The stack, as [batch, heads] matrices.
Value stacked_as(const Value& matrices, const Shape& stack) {
  return reshape(matrices, stack + axes_of(matrices.shape(), matrices.rank() - 2));
}

/// scale * product * factors + mask, as Attention takes them.
struct Scores {
  Value product;
  double scale = 1;
  std::optional<double> tanh_scale;
  Value mask, factors;
  bool needs_factors = false;  ///< If not, they are 1, or 0 where the mask is kHidden or less.
  Shape stack;                 ///< the leading axes to which the mask broadcasts

  void multiply(double number) {
    scale *= number;
    if (mask) mask = mask * number;
    needs_factors |= factors && number < 1;
  }

  /// Takes in `step`, whose operand on one `side` is the scores so far. False if Attention has no such step.
  bool take(const Value& step, Fn fn, size_t side) {
    const Shape given = axes_of(step.shape(), 0, step.rank() - 2);
    if (mask && stack != given) return false;
    stack = given;
    const auto applied_to = [&](const Value& value, double absent) {
      Values operands = step.node->inputs();
      operands[side] = value ? value : number(step, absent);
      return operands;
    };
    const Value& other = step.operand(fn == Fn::select ? 3 - side : 1 - side);
    const bool swamps = uniform_number(other).value_or(0) <= kHidden;
    if (fn == Fn::max && !swamps) return false;
    if (fn == Fn::select) {
      Values choice = applied_to(factors, 1);
      choice[3 - side] = number(step, 0);
      factors = call(fn, choice);
      needs_factors |= !swamps;
    } else if (fn == Fn::mul || fn == Fn::div) {
      factors = call(fn, applied_to(factors, 1));
      needs_factors = true;
    }
    if (mask || (fn != Fn::add && fn != Fn::mul && fn != Fn::div)) {
      mask = call(fn, applied_to(mask, 0));
    } else {
      mask = fn == Fn::add ? other : number(step, 0);
    }
    return true;
  }
};

/// The operands of a function that may be the scores.
std::vector<size_t> sides_of(Fn fn) {
  if (fn == Fn::select) return {1, 2};
  if (fn == Fn::add || fn == Fn::mul || fn == Fn::max) return {0, 1};
  return fn == Fn::sub || fn == Fn::div || fn == Fn::tanh ? std::vector<size_t>{0} : std::vector<size_t>{};
}

std::optional<Scores> match_scores(const Value& value, const Uses& uses, int steps_left, int readers = 1) {
  if (uses.count(value) != readers || steps_left == 0) return std::nullopt;
  if (value.is(op::matmul)) return value.operand(1).rank() > 2 ? std::optional(Scores{value}) : std::nullopt;
  if (is_restacked(value)) return match_scores(value.operand(0), uses, steps_left - 1);
  const auto inside = [&](const Value& operand) {
    const bool is_whole = std::ranges::equal(operand.shape(), value.shape(), [](const Dim& part, const Dim& whole) {
      return part == whole || (!part.is_constant() && !whole.is_constant());
    });
    return is_whole ? match_scores(operand, uses, steps_left - 1) : std::nullopt;
  };
  if (const Scaled scaled = unscaled(value); scaled.operand != value) {
    std::optional<Scores> scores = inside(scaled.operand);
    if (scores) scores->multiply(scaled.factor);
    return scores;
  }
  const Fn fn = function_of(*value.node).value_or(Fn::input);
  for (const size_t side : sides_of(fn)) {
    std::optional<Scores> scores = inside(value.operand(side));
    if (!scores) continue;
    if (fn != Fn::tanh) return scores->take(value, fn, side) ? scores : std::nullopt;
    if (scores->mask || scores->tanh_scale) return std::nullopt;
    return Scores{.product = scores->product, .tanh_scale = scores->scale};
  }
  return std::nullopt;
}

/// The mask and the factors with four axes, and with one shape.
Values mask_inputs(const Scores& scores, const Dim& keys) {
  if (!scores.mask) return {};
  Values masks{scores.mask};
  if (scores.needs_factors) masks.push_back(scores.factors);
  Shape whole{keys};
  for (Value& mask : masks) {
    Shape shape = Shape(scores.stack.size() + 2 - mask.rank(), 1) + mask.shape();
    if (scores.stack.size() == 1) shape.insert(shape.begin() + 1, 1);
    mask = reshape(mask, shape);
    whole = broadcast_shapes(whole, shape);
  }
  for (Value& mask : masks) mask = expand(mask, whole);
  return masks;
}

Value without_casts(Value value) {
  while (is_copy(*value.node)) value = Value(value.operand(0));
  return value;
}

/// Whether the value is its third operand with zeros for NaN.
bool replaces_nan(const Value& value) {
  if (!is_call(value, Fn::select) || uniform_number(value.operand(1)) != 0) return false;
  const Value test = without_casts(value.operand(0));
  return is_call(test, Fn::not_equal) && test.operand(0) == value.operand(2) && test.operand(1) == value.operand(2);
}

/// Whether the value is what masked_softmax() makes.
bool clears_masked_rows(const Value& value) {
  if (!is_call(value, Fn::select) || uniform_number(value.operand(1)) != 0 || !value.operand(2).is(op::softmax))
    return false;
  const Value& test = value.operand(0);
  if (!is_call(test, Fn::equal) || uniform_number(test.operand(1)) != -HUGE_VAL) return false;
  const Value& largest = test.operand(0);
  return largest.is(op::reduce) && largest.operand(0) == value.operand(2).operand(0) &&
         largest.attributes().text("kind") == "max" && largest.attributes().integer("axis") == value.rank() - 1;
}

/// Undoes the transposition of each matrix.
Value keys_of(const Value& transposed, const Shape& stack) {
  const Value inner = unstacked(transposed);
  return stacked_as(move_axis(inner, -1, -2), stack);
}

/// The heads [batch, key_heads, length, width] that a value repeats, if it does.
Value repeated_heads(const Value& value) {
  if (!is_restacked(value) || !is_copy(*value.operand(0).node)) return {};
  const Value& copies = value.operand(0);
  const Value& source = copies.operand(0);
  if (copies.rank() != 5 || copies.dim(0) != value.dim(0) || !copies.dim(1).is_constant()) return {};
  const Type single{value.dtype(), {copies.dim(0), copies.dim(1), 1, copies.dim(3), copies.dim(4)}};
  return source.type() == single ? squeeze(source, 2) : Value{};
}

/// The rows of which a value [batch, length, width] is some neighbouring columns, and the first of those. The slice may
/// have been taken with the columns split into several axes, as from a joint projection [batch, length, 3, heads,
/// width].
std::optional<std::pair<Value, int64_t>> wider_rows(const Value& x) {
  if (is_column_slice(x)) return std::pair(x.operand(0), x.attributes().shape("range")[0].constant());
  if (!x.is(op::reshape) || !x.operand(0).is(op::slice)) return std::nullopt;
  const Value& part = x.operand(0);
  const Value& whole = part.operand(0);
  const int64_t axis = part.attributes().integer("axis");
  const Dim first = part.attributes().shape("range")[0] * product(axes_of(whole.shape(), axis + 1));
  const Dim width = product(axes_of(whole.shape(), axis));
  if (part.attributes().integer("step") != 1 || !is_static(Shape{first, width}) ||
      product(axes_of(part.shape(), axis)) != x.dim(2))
    return std::nullopt;
  return std::pair(reshape(whole, {x.dim(0), x.dim(1), width}), first.constant());
}

}  // namespace

Values recognize_attention(const NodePtr& node, const Uses& uses) {
  if (!node->is(op::matmul) || node->input(1).rank() < 3 || !is_real(node->types()[0].dtype)) return {};
  Value weights = unstacked(node->input(0));
  if (!uses.read_once(weights)) return {};
  const bool zero_if_nan = replaces_nan(weights);
  const bool tests_scores = clears_masked_rows(weights);
  const bool zero_if_masked = zero_if_nan || tests_scores;
  if (zero_if_masked) weights = Value(weights.operand(2));
  // The test for NaN reads the weights twice, and the choice once more.
  if (!weights.is(op::softmax) || weights.attributes().flag("log") || uses.count(weights) > (zero_if_nan ? 3 : 1))
    return {};
  constexpr int kMostSteps = 10;
  std::optional<Scores> scores = match_scores(weights.operand(0), uses, kMostSteps, tests_scores ? 2 : 1);
  if (!scores) return {};

  const Shape given = scores->mask ? scores->stack : axes_of(weights.shape(), 0, weights.rank() - 2);
  const bool has_heads = given.size() == 2;
  const Shape stack = has_heads ? given : Shape{product(given), 1};
  const Scaled queries = unscaled(scores->product.operand(0));
  const Scaled keys = unscaled(scores->product.operand(1));
  const Value& values = node->input(1);
  const Shape fixed{stack[1], queries.operand.dim(-1), values.dim(-1)};
  (scores->tanh_scale ? *scores->tanh_scale : scores->scale) *= queries.factor * keys.factor;
  const auto is_ordinary = [](double scale) { return std::isnormal(static_cast<float>(scale)); };
  if (given.size() > 2 || !is_static(fixed) || product(fixed) == 0 || !is_ordinary(scores->scale) ||
      !is_ordinary(scores->tanh_scale.value_or(1)))
    return {};

  Values inputs{stacked_as(queries.operand, stack), keys_of(keys.operand, stack), stacked_as(values, stack)};
  std::ranges::copy(mask_inputs(*scores, inputs[1].dim(2)), std::back_inserter(inputs));
  const int64_t heads = stack[1].constant();
  Attributes attributes{{"heads", heads},
                        {"key_heads", heads},
                        {"widths", Ints{fixed[1].constant(), fixed[2].constant()}},
                        {"columns", Ints{-1, -1, -1}},
                        {"scale", scores->scale},
                        {"zero_if_masked", zero_if_masked},
                        {"zero_if_nan", zero_if_nan}};
  if (scores->tanh_scale) attributes.set("tanh_scale", *scores->tanh_scale);
  if (scores->factors) attributes.set(scores->needs_factors ? "has_factors" : "hides", int64_t{1});
  const Value result = apply(op::attention, inputs, attributes);
  return {
      reshape(move_axis(reshape(result, {stack[0], result.dim(1), heads, fixed[2]}), 2, 1), node->types()[0].shape)};
}

Values read_heads_in_place(const NodePtr& node, const Uses& /*uses*/) {
  if (!node->is(op::attention)) return {};
  Values inputs = node->inputs();
  Attributes attributes = node->attributes();
  Ints columns = attributes.ints("columns");
  if (const Value keys = repeated_heads(inputs[1]), values = repeated_heads(inputs[2]);
      keys && values && keys.dim(1) == values.dim(1) && columns[1] < 0 && columns[2] < 0) {
    inputs[1] = keys;
    inputs[2] = values;
    attributes.set("key_heads", keys.dim(1).constant());
  }
  for (size_t i = 0; i < columns.size(); ++i) {
    const Value x = columns[i] < 0 ? with_transpose_outermost(inputs[i], false) : inputs[i];
    if (const auto whole = columns[i] >= 0 ? wider_rows(x) : std::nullopt) {
      columns[i] += whole->second;
      inputs[i] = whole->first;
    } else if (columns[i] < 0 && x.is(op::transpose) && x.attributes().ints("perm") == Ints{0, 2, 1, 3}) {
      columns[i] = 0;
      inputs[i] = flatten_from(x.operand(0), 2);
    }
  }
  return inputs == node->inputs() ? Values{} : apply_all(op::attention, inputs, attributes.with("columns", columns));
}

}  // namespace cntk::rules
