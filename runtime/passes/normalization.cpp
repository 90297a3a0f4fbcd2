// Rules that find layer and RMS normalisation, and that fit any normalisation to its neighbours.

#include "ops/normalization.h"

#include <algorithm>

#include "ops/conv_pool.h"
#include "ops/matmul.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"
#include "passes/patterns.h"
#include "passes/rules.h"

namespace cntk::rules {
namespace {

bool is_mean(const Value& value) { return value.is(op::reduce) && value.attributes().text("kind") == "mean"; }

/// v, if the value is 1 / sqrt(v).
Value under_inverse_root(const Value& value) {
  if (is_call(value, Fn::pow) && uniform_number(value.operand(1)) == -0.5) return value.operand(0);
  const bool is_reciprocal = is_call(value, Fn::div) && uniform_number(value.operand(0)) == 1;
  return is_reciprocal && is_call(value.operand(1), Fn::sqrt) ? value.operand(1).operand(0) : Value{};
}

/// x / sqrt(variance), if `variance` is the mean square of x plus a number.
Values normalized(const Value& x, const Value& variance) {
  const auto sum = variance ? with_number(variance, Fn::add) : std::nullopt;
  if (!sum || !is_mean(sum->first)) return {};
  const Value& square = sum->first.operand(0);
  if (!is_call(square, Fn::mul) || square.operand(0) != x || square.operand(1) != x) return {};
  const auto axis = static_cast<int>(sum->first.attributes().integer("axis"));
  // The channels of an image will come to lie last. Any other axis would have to be moved there.
  if (axis != x.rank() - 1 && (axis != 1 || !x.dim(1).is_constant())) return {};
  const bool centered = is_call(x, Fn::sub) && is_mean(x.operand(1)) && x.operand(1).operand(0) == x.operand(0) &&
                        x.operand(1).attributes().integer("axis") == axis;
  return {move_axis(normalize(move_axis(centered ? x.operand(0) : x, axis, -1), sum->second, centered), -1, axis)};
}

}  // namespace

Values recognize_normalization(const NodePtr& node, const Uses& /*uses*/) {
  const std::optional<Fn> fn = function_of(*node);
  Values found;
  if (fn == Fn::div && is_call(node->input(1), Fn::sqrt)) found = normalized(node->input(0), node->input(1).operand(0));
  for (const size_t side : {0, 1}) {
    if (fn == Fn::mul && found.empty())
      found = normalized(node->input(side), under_inverse_root(node->input(1 - side)));
  }
  return !found.empty() && found[0].type() == node->types()[0] ? found : Values{};
}

/// Instance and group normalisation arrive as rows of an image with channels first.
Values normalize_with_channels_last(const NodePtr& node, const Uses& uses) {
  // The channels of a signal are rows already.
  const bool is_reshaped = node->is(op::reshape);
  const Value rows = is_reshaped ? node->input(0) : Value{node, 0};
  if (!rows.is(op::normalize) || rows.rank() != 3 || (is_reshaped && !uses.read_once(rows)) ||
      rows.attributes().has("groups") || !rows.attributes().flag("centered") ||
      rows.operand(0).is(op::reshape) != is_reshaped)
    return {};
  const auto is_all = [&](size_t input, double number) {
    const Value& row = rows.operand(input);
    return uniform_number(is_copy(*row.node) ? row.operand(0) : row) == number;
  };
  const Value& image = is_reshaped ? rows.operand(0).operand(0) : rows.operand(0);
  if (!is_all(kWeights, 1) || !is_all(kBias, 0) || !leaves_channels_last(image) || image.type() != node->types()[0] ||
      image.dim(0) != rows.dim(0) || !is_static(Shape{image.dim(1), rows.dim(1)}) || image.dim(1) * rows.dim(1) == 0 ||
      image.dim(1).constant() % rows.dim(1).constant() != 0)
    return {};
  // Elsewhere this is rather a layer normalisation, whose scale and bias are yet to be taken in.
  if (!is_reshaped && !image.operand(0).is(op::conv_nhwc)) return {};
  const Value plain = normalize(image.operand(0), rows.attributes().real("epsilon"), true);
  const Attributes grouped = plain.attributes().with("groups", rows.dim(1).constant());
  return {move_axis(apply(op::normalize, plain.node->inputs(), grouped), -1, 1)};
}

Values fold_affine_after_normalization(const NodePtr& node, const Uses& uses) {
  const auto is_foldable = [&](const Value& input) { return input.is(op::normalize) && uses.read_once(input); };
  const std::optional<ChannelStep> step =
      std::ranges::any_of(node->inputs(), is_foldable) ? match_channel_step(*node) : std::nullopt;
  if (!step) return {};
  Values inputs = step->operand.node->inputs();
  if (!step->shifts()) inputs[kWeights] = call(step->fn, {inputs[kWeights], step->channels});
  inputs[kBias] = call(step->fn, {inputs[kBias], step->channels});
  return with_inputs(step->operand.node, inputs);
}

}  // namespace cntk::rules
