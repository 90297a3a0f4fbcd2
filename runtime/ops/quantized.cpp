#include "ops/quantized.h"

#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

/// Of Quantize or Dequantize, whose result has the type of input `Typed`.
template <size_t Typed>
Types infer_conversion(const Attributes& /*attributes*/, const Types& inputs) {
  expect_inputs(inputs, 3);
  common_real_type({inputs[1]});
  const Shape& shape = inputs[0].shape;
  for (const size_t i : {1, 2})
    expect_shape({.shape = broadcast_shapes(shape, inputs[i].shape)}, shape, "the scaled operand");
  return {{computed_as(inputs[Typed].dtype), shape}};
}

Values decompose_quantize(const Node& node) {
  const Value& x = node.input(0);
  // A cast from a real saturates.
  return {cast(call(Fn::round, {x / node.input(1)}) + cast(node.input(2), x.dtype()), node.types()[0].dtype)};
}

Values decompose_dequantize(const Node& node) {
  const DType real = node.types()[0].dtype;
  return {(cast(node.input(0), real) - cast(node.input(2), real)) * node.input(1)};
}

Types infer_range(const Attributes& /*attributes*/, const Types& inputs) {
  expect_inputs(inputs, 1);
  return {{common_real_type(inputs), {}}, {DType::u8, {}}};
}

Values decompose_range(const Node& node) {
  const Value& x = node.input(0);
  const Value zero = number(x, 0);
  Value low = call(Fn::min, {x, zero});
  Value high = call(Fn::max, {x, zero});
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    low = reduce(low, "min", {axis});
    high = reduce(high, "max", {axis});
  }
  const Value span = reshape(high - low, {});
  const Value scale = call(Fn::select, {span, span / number(x, UINT8_MAX), number(x, 1)});
  return {scale, cast(call(Fn::round, {-reshape(low, {}) / scale}), DType::u8)};
}

/// The settings that a QuantizedLayer shares with the real layer that it stands for.
Attributes real_settings(const Attributes& attributes) {
  Attributes shared;
  for (const auto& [name, value] : attributes.entries()) {
    if (name != "scales" && name != "zeros" && !name.starts_with("result_")) shared.set(name, value);
  }
  return shared;
}

const Operation& real_layer(const Attributes& attributes) {
  return attributes.has("kernel") ? op::conv_nhwc : op::dense;
}

Types infer_layer(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, kQuantizedResidual, kQuantizedResidual + 1);
  Types real{{DType::f32, inputs[0].shape}, {DType::f32, inputs[kWeights].shape}, inputs[kBias]};
  if (inputs.size() > kQuantizedResidual) real.push_back(inputs.back());
  Types types = real_layer(attributes).infer(real_settings(attributes), real);
  if (attributes.flag("result_real_too")) types.push_back(types[0]);
  if (attributes.has("result_zero")) types[0].dtype = attributes.tensor("result_zero").dtype();
  return types;
}

Values decompose_layer(const Node& node) {
  const Attributes& attributes = node.attributes();
  const Value& weights = node.input(kWeights);
  Shape along_outputs = node.input(kBias).shape();
  if (attributes.has("kernel")) along_outputs.resize(weights.rank(), 1);
  const auto per_output = [&](const char* name) { return reshape(constant(attributes.tensor(name)), along_outputs); };
  Values inputs{dequantize(node.input(0), node.input(kOperandScale), node.input(kOperandZero)),
                dequantize(weights, per_output("scales"), per_output("zeros")), node.input(kBias)};
  if (node.inputs().size() > kQuantizedResidual) inputs.push_back(node.inputs().back());
  const Value result = apply(real_layer(attributes), inputs, real_settings(attributes));
  if (!attributes.has("result_zero")) return {result};
  const Value bytes =
      quantize(result, constant(attributes.tensor("result_scale")), constant(attributes.tensor("result_zero")));
  return attributes.flag("result_real_too") ? Values{bytes, result} : Values{bytes};
}

Types infer_add(const Attributes& /*attributes*/, const Types& inputs) {
  expect_inputs(inputs, 2);
  expect_shape(inputs[1], inputs[0].shape, "the second operand");
  return {{DType::u8, inputs[0].shape}};
}

Values decompose_add(const Node& node) {
  const auto scale = [&](int64_t i) { return scalar(DType::f32, node.attributes().tensor("scales").at(i)); };
  const auto zero = [&](int64_t i) { return scalar(DType::u8, node.attributes().tensor("zeros").at(i)); };
  return {quantize(dequantize(node.input(0), scale(0), zero(0)) + dequantize(node.input(1), scale(1), zero(1)),
                   scale(2), zero(2))};
}

/// float64 holds any sum of 8-bit products that int32 does.
Value exactly(const Value& q, const Value& zero) { return dequantize(q, scalar(DType::f64, 1), zero); }

}  // namespace

const Operation op::quantize{.name = "Quantize",
                             .summary = "Reals as integers, with a scale and a zero",
                             .attributes = "",
                             .infer = infer_conversion<2>,
                             .decompose = decompose_quantize};

const Operation op::dequantize{.name = "Dequantize",
                               .summary = "The reals that integers stand for",
                               // Of weights: see op::block_quantized_dense.
                               .attributes = "int8_operand",
                               .infer = infer_conversion<1>,
                               .decompose = decompose_dequantize};

const Operation op::quantization_range{.name = "QuantizationRange",
                                       .summary = "The scale and zero with which uint8 covers a tensor",
                                       .attributes = "",
                                       .infer = infer_range,
                                       .decompose = decompose_range};

const Operation op::quantized_layer{
    .name = "QuantizedLayer",
    .summary = "A Dense or ConvNHWC that multiplies 8-bit integers",
    .attributes =
        "scales zeros result_scale result_zero result_real_too activation kernel strides dilations pads output groups "
        "transposed",
    .infer = infer_layer,
    .decompose = decompose_layer};

const Operation op::quantized_add{.name = "QuantizedAdd",
                                  .summary = "A sum of 8-bit integers, each with a scale and a zero",
                                  .attributes = "scales zeros",
                                  .infer = infer_add,
                                  .decompose = decompose_add};

bool is_per_tensor(const Node& node) { return product(node.input(1).shape()) * product(node.input(2).shape()) == 1; }

Value quantize(const Value& x, const Value& scale, const Value& zero) {
  return apply(op::quantize, {cast(x, computed_as(scale.dtype())), scale, zero});
}

Value dequantize(const Value& q, const Value& scale, const Value& zero) {
  return apply(op::dequantize, {q, scale, zero});
}

Values quantize_dynamically(const Value& x) {
  const Values range = apply_all(op::quantization_range, {x});
  return {quantize(x, range[0], range[1]), range[0], range[1]};
}

Value integer_matmul(const Value& a, const Value& a_zero, const Value& b, const Value& b_zero) {
  return cast(matmul(exactly(a, a_zero), exactly(b, b_zero)), DType::i32);
}

Value integer_conv(const Value& x, const Value& x_zero, const Value& weights, const Value& weights_zero,
                   const Window& window, int64_t groups) {
  return cast(conv(exactly(x, x_zero), exactly(weights, weights_zero), window, groups), DType::i32);
}

}  // namespace cntk
