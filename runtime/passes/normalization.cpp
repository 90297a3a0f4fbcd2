// Rules that find layer and RMS normalisation.

#include "ops/normalization.h"

#include <algorithm>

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
