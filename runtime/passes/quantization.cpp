// Rules that turn products of dequantised values into layers that multiply integers.

#include <algorithm>
#include <cmath>

#include "ops/block_quantized.h"
#include "ops/matmul.h"
#include "ops/quantized.h"
#include "ops/shape_ops.h"
#include "passes/patterns.h"
#include "passes/rules.h"

namespace cntk::rules {
namespace {

/// Adds 128 to int8. Processors multiply unsigned operands by signed weights.
Value as_unsigned(const Value& q) { return q.dtype() == DType::i8 ? cast(cast(q, DType::f32) + 128, DType::u8) : q; }

/// A constant that varies only along one axis of `weights`, as a vector for that axis.
std::optional<Tensor> along_outputs(const Value& numbers, const Value& weights, int axis) {
  const Shape shape = Shape(weights.rank() - numbers.rank(), 1) + numbers.shape();
  if (product(shape) != shape[axis]) return std::nullopt;
  return *constant_of(folded(expand(flatten_from(numbers, 0), {weights.dim(axis)})));
}

/// A MatMul or Conv of dequantised bytes, in float32.
Value as_quantized_layer(const Value& product) {
  const bool convolves = product.is(op::conv) && !product.attributes().flag("transposed");
  if (!convolves && !(product.is(op::matmul) && product.operand(1).rank() == 2)) return {};
  const Value& x = product.operand(0);
  const Value& weights = product.operand(1);
  if (!x.is(op::dequantize) || !is_per_tensor(*x.node) || !is_quantized_constant(weights) ||
      !is_byte(x.operand(0).dtype()) || x.operand(2).dtype() != x.operand(0).dtype() ||
      !is_byte(weights.operand(0).dtype()) || cntk::product(weights.shape()) == 0) {
    return {};
  }
  const int axis = convolves ? 0 : 1;
  const std::optional<Tensor> scales = along_outputs(weights.operand(1), weights, axis);
  const std::optional<Tensor> offsets = along_outputs(weights.operand(2), weights, axis);
  if (!scales || !offsets) return {};
  const auto channels_last = [&](const Value& value) { return convolves ? move_axis(value, 1, -1) : value; };
  const Value layer = apply(op::quantized_layer,
                            {channels_last(as_unsigned(x.operand(0))), folded(channels_last(weights.operand(0))),
                             zeros(DType::f32, {scales->size()}), reshape(cast(x.operand(1), DType::f32), {}),
                             reshape(as_unsigned(x.operand(2)), {})},
                            product.attributes().with("scales", scales->converted(DType::f32)).with("zeros", *offsets));
  return convolves ? move_axis(layer, -1, 1) : layer;
}

/// Whether the value is a QuantizedLayer that nothing has been fused into, and that has one reader.
bool is_open_layer(const Value& value, const Uses& uses) {
  return value.is(op::quantized_layer) && uses.read_once(value) && !has_epilogue(*value.node) &&
         !value.attributes().has("result_zero");
}

/// The layer, with its result multiplied or divided by a constant for each output.
Value scaled_by_channel(const Value& layer, Fn fn, const Value& channels) {
  Values inputs = layer.node->inputs();
  inputs[kBias] = folded(call(fn, {inputs[kBias], channels}));
  const Value scales = folded(call(fn, {constant(layer.attributes().tensor("scales")), channels}));
  return apply(op::quantized_layer, inputs, layer.attributes().with("scales", *constant_of(scales)));
}

/// The layer times `factor`, if that is a scalar, a constant for each output, or a product of the two.
Value scaled_layer(const Value& layer, const Value& factor) {
  if (const auto channels = factor.is(op::constant) ? along_outputs(factor, layer, layer.rank() - 1) : std::nullopt)
    return is_safe_factor(Fn::mul, factor) ? scaled_by_channel(layer, Fn::mul, constant(*channels)) : Value{};
  if (is_call(factor, Fn::mul)) {
    const Value partly = scaled_layer(layer, factor.operand(0));
    return partly ? scaled_layer(partly, factor.operand(1)) : Value{};
  }
  Values inputs = layer.node->inputs();
  if (product(factor.shape()) != 1 || uniform_number(inputs[kBias]) != 0) return {};
  inputs[kOperandScale] = inputs[kOperandScale] * reshape(factor, {});
  return with_inputs(layer.node, inputs)[0];
}

/// The same Quantize or Dequantize, which is per tensor, of a value of any shape.
Value converted_like(const NodePtr& node, const Value& x) {
  return with_inputs(node, {x, reshape(node->input(1), {}), reshape(node->input(2), {})})[0];
}

}  // namespace

bool is_quantized_constant(const Value& value) {
  return value.is(op::dequantize) &&
         std::ranges::all_of(value.node->inputs(), [](const Value& input) { return input.is(op::constant); });
}

Values fold_unless_quantized(const NodePtr& node, const Uses& uses) {
  if (node->is(op::unpack_bits) || (node->is(op::dequantize) && is_byte(node->input(0).dtype()))) return {};
  if (!node->is(op::transpose) || !is_quantized_constant(node->input(0))) return fold_constants(node, uses);
  Values inputs = node->input(0).node->inputs();
  for (Value& input : inputs) {
    const Value full = reshape(input, Shape(node->input(0).rank() - input.rank(), 1) + input.shape());
    input = folded(transpose(full, node->attributes().ints("perm")));
  }
  return with_inputs(node->input(0).node, inputs);
}

Values prefer_unsigned_bytes(const NodePtr& node, const Uses& /*uses*/) {
  if (!node->is(op::dequantize) || node->input(2).dtype() != DType::i8) return {};
  const Value& q = node->input(0);
  if (!q.is(op::quantize) || q.dtype() != DType::i8) return {};
  return {dequantize(with_inputs(q.node, {q.operand(0), q.operand(1), as_unsigned(q.operand(2))})[0], node->input(1),
                     as_unsigned(node->input(2)))};
}

Values drop_requantization(const NodePtr& node, const Uses& /*uses*/) {
  if (!node->is(op::quantize) || !node->input(0).is(op::dequantize)) return {};
  const Value& x = node->input(0);
  const std::optional<double> scale = uniform_number(node->input(1));
  const std::optional<double> zero = uniform_number(node->input(2));
  const bool undoes = scale && zero && std::isnormal(*scale) && scale == uniform_number(x.operand(1)) &&
                      zero == uniform_number(x.operand(2));
  return undoes && is_byte(x.operand(0).dtype()) && x.operand(0).type() == node->types()[0] ? Values{x.operand(0)}
                                                                                            : Values{};
}

Values reshape_before_dequantizing(const NodePtr& node, const Uses& uses) {
  if (!node->is(op::reshape)) return {};
  const Value& x = node->input(0);
  if (!x.is(op::dequantize) || !is_per_tensor(*x.node) || !uses.read_once(x)) return {};
  return {converted_like(x.node, with_inputs(node, {x.operand(0)})[0])};
}

Values quantize_before_joining(const NodePtr& node, const Uses& uses) {
  if (!node->is(op::quantize) || !is_per_tensor(*node)) return {};
  const Value& joined = node->input(0);
  if (!joined.is(op::concat) || !uses.read_once(joined)) return {};
  Values parts = joined.node->inputs();
  if (!std::ranges::all_of(parts, [](const Value& part) { return part.is(op::dequantize); })) return {};
  for (Value& part : parts) part = converted_like(node, part);
  return with_inputs(joined.node, parts);
}

Values pool_before_rounding(const NodePtr& node, const Uses& uses) {
  if (!node->is(op::pool) || node->attributes().flag("average")) return {};
  const Value& rounded = node->input(0);
  if (!rounded.is(op::dequantize) || !rounded.operand(0).is(op::quantize)) return {};
  const Value& bytes = rounded.operand(0);
  const auto keeps_order = [&](const Value& x) {
    return uses.read_once(x) && is_per_tensor(*x.node) && uniform_number(x.operand(1)) > 0;
  };
  // A window that lies wholly in the padding gives 0, which must stay 0.
  const std::optional<double> zero = uniform_number(bytes.operand(2));
  if (!keeps_order(rounded) || !keeps_order(bytes) || !zero || zero != uniform_number(rounded.operand(2))) return {};
  return {converted_like(rounded.node, converted_like(bytes.node, with_inputs(node, {bytes.operand(0)})[0]))};
}

Values recognize_quantized_layer(const NodePtr& node, const Uses& /*uses*/) {
  if (node->types()[0].dtype != DType::f32) return {};
  if (const Value layer = as_quantized_layer({node, 0})) return {layer};
  // An integer product whose only use is to become real need not be an integer first.
  if (!is_copy(*node) || node->input(0).dtype() != DType::i32) return {};
  // Some quantisers add an integer bias to it.
  const bool has_bias = is_call(node->input(0), Fn::add);
  const Value& sums = has_bias ? node->input(0).operand(0) : node->input(0);
  if (!is_copy(*sums.node)) return {};
  const Value& product = sums.operand(0);
  const auto is_exact = [](const Value& x) { return x.is(op::dequantize) && uniform_number(x.operand(1)) == 1; };
  Values inputs = product.node->inputs();
  if ((!product.is(op::matmul) && !product.is(op::conv)) || product.shape() != node->types()[0].shape ||
      !std::ranges::all_of(inputs, is_exact)) {
    return {};
  }
  for (Value& x : inputs) x = dequantize(x.operand(0), scalar(DType::f32, 1), x.operand(2));
  const Value real = with_inputs(product.node, inputs)[0];
  return {has_bias ? real + cast(node->input(0).operand(1), DType::f32) : real};
}

Values sink_transposes_through_quantization(const NodePtr& node, const Uses& /*uses*/) {
  if ((!node->is(op::quantize) && !node->is(op::dequantize) && !node->is(op::quantization_range)) ||
      !node->input(0).is(op::transpose)) {
    return {};
  }
  const Value& x = node->input(0);
  if (node->is(op::quantization_range)) return with_inputs(node, {x.operand(0)});
  if (!is_per_tensor(*node)) return {};
  return {transpose(converted_like(node, x.operand(0)), x.attributes().ints("perm"))};
}

Values fold_affine_after_quantized_layer(const NodePtr& node, const Uses& uses) {
  const auto layer = std::ranges::find_if(node->inputs(), [&](const Value& x) { return is_open_layer(x, uses); });
  if (layer == node->inputs().end() || layer->type() != node->types()[0]) return {};
  if (const std::optional<ChannelStep> step = match_channel_step(*node)) {
    if (!step->shifts()) return {scaled_by_channel(*layer, step->fn, step->channels)};
    Values inputs = layer->node->inputs();
    inputs[kBias] = folded(call(step->fn, {inputs[kBias], step->channels}));
    return with_inputs(layer->node, inputs);
  }
  if (function_of(*node) != Fn::mul) return {};
  const Value scaled = scaled_layer(*layer, node->input(layer == node->inputs().begin() ? 1 : 0));
  return scaled ? Values{scaled} : Values{};
}

}  // namespace cntk::rules
