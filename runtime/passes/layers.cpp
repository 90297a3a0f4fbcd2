// Rules that turn products into layers, and fold the linear work around a layer into its weights.

#include <algorithm>
#include <cmath>

#include "ops/conv_pool.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/shape_ops.h"
#include "passes/patterns.h"
#include "passes/rules.h"
#include "passes/sparse_inputs.h"

namespace cntk::rules {
namespace {

/// A large shift or scale is a normalisation: the product must not see the raw values, which could cancel or overflow.
bool is_moderate(const ChannelStep& step) {
  constexpr double kLimit = 16;
  return std::ranges::all_of(constant_of(step.channels)->to_doubles(), [&](double number) {
    return std::abs(number) <= kLimit && (step.shifts() || std::abs(number) >= 1 / kLimit);
  });
}

bool is_finite(const Value& known) {
  return std::ranges::all_of(constant_of(known)->to_doubles(), [](double number) { return std::isfinite(number); });
}

Values with_parameters(const Value& layer, const Value& weights, const Value& bias) {
  Values inputs = layer.node->inputs();
  inputs[kWeights] = folded(weights);
  inputs[kBias] = folded(bias);
  return with_inputs(layer.node, inputs);
}

}  // namespace

bool is_plain_layer(const Value& value) {
  return (value.is(op::dense) || value.is(op::conv_nhwc) || value.is(op::lookup)) && !has_epilogue(*value.node) &&
         value.operand(kWeights).is(op::constant) && value.operand(kBias).is(op::constant);
}

bool is_embedding(const Value& value) {
  return value.is(op::gather) && value.operand(0).is(op::constant) && value.operand(0).rank() == 2 &&
         value.attributes().integer("axis") == 0 && value.attributes().real("fill") == 0;
}

Values make_dense(const NodePtr& node, const Uses& /*uses*/) {
  if (!node->is(op::matmul)) return {};
  const Value& weights = node->input(1);
  if (!weights.is(op::constant) || weights.rank() != 2 || !is_real(weights.dtype()) || product(weights.shape()) == 0)
    return {};
  return {dense(node->input(0), weights, zeros(weights.dtype(), {weights.dim(1).constant()}))};
}

Values make_lookup(const NodePtr& node, const Uses& /*uses*/) {
  if (!node->is(op::dense) || has_epilogue(*node)) return {};
  const Value rows = look_up_sparse_rows(node->input(0), node->input(kWeights), node->input(kBias));
  return rows ? Values{rows} : Values{};
}

Values fold_affine_after_layer(const NodePtr& node, const Uses& uses) {
  const auto is_foldable = [&](const Value& input) { return is_plain_layer(input) && uses.read_once(input); };
  if (std::ranges::none_of(node->inputs(), is_foldable)) return {};
  const std::optional<ChannelStep> step = match_channel_step(*node);
  if (!step) return {};
  const Value& layer = step->operand;
  Value weights = layer.operand(kWeights);
  if (!step->shifts()) {
    Shape along_outputs{layer.dim(-1)};
    if (layer.is(op::conv_nhwc) && !layer.attributes().flag("transposed")) along_outputs.resize(weights.rank(), 1);
    if (along_outputs.size() == 1 && weights.dim(-1) != layer.dim(-1)) return {};
    weights = call(step->fn, {weights, reshape(step->channels, along_outputs)});
  }
  return with_parameters(layer, weights, call(step->fn, {layer.operand(kBias), step->channels}));
}

Values fold_affine_before_dense(const NodePtr& node, const Uses& /*uses*/) {
  if (!node->is(op::dense) || !is_plain_layer({node, 0})) return {};
  const std::optional<ChannelStep> step = match_channel_step(*node->input(0).node);
  if (!step || !is_moderate(*step)) return {};
  const Value& weights = node->input(kWeights);
  const Value& bias = node->input(kBias);
  if (!step->shifts())
    return {dense(step->operand, folded(call(step->fn, {weights, unsqueeze(step->channels, 1)})), bias)};
  const Value shift = folded(matmul(step->channels, weights));
  return is_finite(shift) ? Values{dense(step->operand, weights, folded(call(step->fn, {bias, shift})))} : Values{};
}

Values fold_dense_into_lookup(const NodePtr& node, const Uses& /*uses*/) {
  if (!node->is(op::dense) || !is_plain_layer({node, 0})) return {};
  const Value& lookup = node->input(0);
  if (!is_embedding(lookup) && !(lookup.is(op::lookup) && is_plain_layer(lookup))) return {};
  const Value& table = lookup.operand(is_embedding(lookup) ? 0 : kWeights);
  const Value& weights = node->input(kWeights);
  // The product moves from every call to loading. These bound what that may cost, in memory and in time.
  constexpr int64_t kMaxGrowth = 4;
  constexpr int64_t kMaxMultiplications = int64_t{1} << 28;
  const int64_t size = (table.dim(0) * weights.dim(1)).constant();
  if (size > kMaxGrowth * (constant_of(table)->size() + constant_of(weights)->size()) ||
      size > kMaxMultiplications / table.dim(1).constant()) {
    return {};
  }
  const Value& bias = node->input(kBias);
  if (lookup.is(op::lookup))
    return with_parameters(lookup, matmul(table, weights), dense(lookup.operand(kBias), weights, bias));
  const Value& indices = lookup.operand(1);
  if (indices.is(op::check_index)) return {gather(folded(dense(table, weights, bias)), indices)};
  return {gather(folded(matmul(table, weights)), indices) + bias};
}

}  // namespace cntk::rules
