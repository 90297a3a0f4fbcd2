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

/// scale * product + mask
struct Scores {
  Value product;
  double scale = 1;
  Value mask;
  Shape stack;  ///< the leading axes to which the mask broadcasts

  std::optional<Scores> masked(const Value& term, const Value& whole) {
    const Shape given = axes_of(whole.shape(), 0, whole.rank() - 2);
    if (mask && stack != given) return std::nullopt;
    return Scores{product, scale, mask ? mask + term : term, given};
  }
};

/// Whether adding the value to a score is the same as putting it in the score's place.
bool swamps_scores(const Value& value) {
  constexpr double kHighest = -1e30;
  return uniform_number(value).value_or(0) <= kHighest;
}

std::optional<Scores> match_scores(const Value& value, const Uses& uses, int steps_left = 6) {
  if (!uses.read_once(value) || steps_left == 0) return std::nullopt;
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
    if (scores && scores->mask) scores->mask = scores->mask * scaled.factor;
    if (scores) scores->scale *= scaled.factor;
    return scores;
  }
  for (const size_t side : {0, 1}) {
    if (is_call(value, Fn::add)) {
      if (auto scores = inside(value.operand(side))) return scores->masked(value.operand(1 - side), value);
    } else if (is_call(value, Fn::select) && swamps_scores(value.operand(2 - side))) {
      Values choice = value.node->inputs();
      std::optional<Scores> scores = inside(std::exchange(choice[1 + side], number(value, 0)));
      if (scores && !scores->mask) return scores->masked(call(Fn::select, choice), value);
    }
  }
  return std::nullopt;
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

}  // namespace

Values recognize_attention(const NodePtr& node, const Uses& uses) {
  if (!node->is(op::matmul) || node->input(1).rank() < 3 || !is_real(node->types()[0].dtype)) return {};
  Value weights = unstacked(node->input(0));
  if (!uses.read_once(weights)) return {};
  const bool zero_if_masked = replaces_nan(weights);
  if (zero_if_masked) weights = Value(weights.operand(2));
  // The test for NaN reads the weights twice, and the choice once more.
  if (!weights.is(op::softmax) || weights.attributes().flag("log") || uses.count(weights) > (zero_if_masked ? 3 : 1))
    return {};
  std::optional<Scores> scores = match_scores(weights.operand(0), uses);
  if (!scores) return {};

  const Shape given = scores->mask ? scores->stack : axes_of(weights.shape(), 0, weights.rank() - 2);
  const bool has_heads = given.size() == 2;
  const Shape stack = has_heads ? given : Shape{product(given), 1};
  const Scaled queries = unscaled(scores->product.operand(0));
  const Scaled keys = unscaled(scores->product.operand(1));
  const Value& values = node->input(1);
  const Shape fixed{stack[1], queries.operand.dim(-1), values.dim(-1)};
  const double scale = scores->scale * queries.factor * keys.factor;
  if (given.size() > 2 || !is_static(fixed) || product(fixed) == 0 || !std::isnormal(scale)) return {};

  Values inputs{stacked_as(queries.operand, stack), keys_of(keys.operand, stack), stacked_as(values, stack)};
  if (const Value& mask = scores->mask) {
    Shape shape = Shape(given.size() + 2 - mask.rank(), 1) + mask.shape();
    if (!has_heads) shape.insert(shape.begin() + 1, 1);
    inputs.push_back(expand(reshape(mask, shape), {inputs[1].dim(2)}));
  }
  const int64_t heads = stack[1].constant();
  const Value result = apply(op::attention, inputs,
                             {{"heads", heads},
                              {"key_heads", heads},
                              {"widths", Ints{fixed[1].constant(), fixed[2].constant()}},
                              {"columns", Ints{-1, -1, -1}},
                              {"scale", scale},
                              {"zero_if_masked", zero_if_masked}});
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
    const Value x = inputs[i];
    if (columns[i] >= 0 && is_column_slice(x)) {
      columns[i] += x.attributes().shape("range")[0].constant();
      inputs[i] = x.operand(0);
    } else if (columns[i] < 0 && x.is(op::transpose) && x.attributes().ints("perm") == Ints{0, 2, 1, 3}) {
      columns[i] = 0;
      inputs[i] = flatten_from(x.operand(0), 2);
    }
  }
  return inputs == node->inputs() ? Values{} : apply_all(op::attention, inputs, attributes.with("columns", columns));
}

}  // namespace cntk::rules
