// What ONNX Runtime's quantiser writes for 8 bits, as the real operation between Dequantize and Quantize. The passes
// find the layers that can multiply integers.
#include <array>

#include "formats/onnx/domains.h"
#include "ops/checks.h"
#include "ops/matmul.h"
#include "ops/quantized.h"
#include "ops/reductions.h"

namespace cntk::onnx {
namespace {

/// The scale and the zero are operands. Vectors lie along `axis`.
Value dequantized(const ImportContext& context, const Value& q, size_t scale, size_t zero, int64_t axis = -1) {
  return context.apply("DequantizeLinear", {q, context[scale], context.operand_or(zero, q.dtype(), 0)},
                       {{"axis", axis}})[0];
}

/// An operand that its scale and zero follow.
Value real_operand(const ImportContext& context, size_t position, int64_t axis = -1) {
  return dequantized(context, context[position], position + 1, position + 2, axis);
}

/// The zero follows the scale. Without one, the result has the type of the first operand.
Values quantized(const ImportContext& context, const Value& x, size_t scale) {
  return context.apply("QuantizeLinear", {x, context[scale], context.operand_or(scale + 1, context[0].dtype(), 0)});
}

Values binary(const ImportContext& context, Fn fn) {
  return quantized(context, broadcasting(fn, {real_operand(context, 0), real_operand(context, 3)}), 6);
}

/// The operator whose name follows "QLinear".
Values unary(const ImportContext& context) {
  const Value x = real_operand(context, 0);
  const bool moves = context.flag("channels_last");
  const Value result = context.apply(context.operation.substr(std::string_view("QLinear").size()),
                                     {moves ? move_axis(x, -1, 1) : x}, context.attributes)[0];
  return quantized(context, moves ? move_axis(result, 1, -1) : result, 3);
}

Values quantized_softmax(const ImportContext& context) {
  const Value x = real_operand(context, 0);
  const int axis = context.axis(-1);
  const Value result = context.attributes.integer("opset") < 13 ? reshape(softmax(flatten_from(x, axis)), x.shape())
                                                                : move_axis(softmax(move_axis(x, axis, -1)), -1, axis);
  return quantized(context, result, 3);
}

Values quantized_concat(const ImportContext& context) {
  Values parts;
  for (size_t position = 2; position < context.inputs.size(); position += 3)
    parts.push_back(real_operand(context, position));
  return context.apply("QuantizeLinear",
                       {context.apply("Concat", parts, context.attributes)[0], context[0], context[1]});
}

Values quantized_where(const ImportContext& context) {
  return quantized(context, select(context[0], real_operand(context, 1), real_operand(context, 4)), 7);
}

/// ONNX's operator, with the channels of its first operand at `axis`.
Values with_channels_at(const ImportContext& context, std::string_view operation, int axis) {
  Values operands = context.inputs;
  operands.at(0) = move_axis(context[0], axis, 1);
  return {move_axis(context.apply(operation, operands, context.attributes)[0], 1, axis)};
}

Values quantized_gemm(const ImportContext& context) {
  const Value x = context.flag("transA") ? transpose(context[0], {1, 0}) : context[0];
  const Value weights =
      context.flag("transB") ? transpose(real_operand(context, 3, 0), {1, 0}) : real_operand(context, 3);
  Value result = matmul(dequantized(context, x, 1, 2), weights);
  if (context.given(6)) result = result + cast(context[6], result.dtype()) * context[1] * context[4];
  if (context.real("alpha", 1) != 1) result = result * context.real("alpha", 1);
  return context.given(7) ? quantized(context, result, 7) : Values{result};
}

Value times_weights(const ImportContext& context, const Value& x, size_t scale, size_t zero, size_t bias) {
  const Value result = context.apply("MatMul", {x, dequantized(context, context[1], scale, zero)})[0];
  return context.given(bias) ? result + context[bias] : result;
}

Values dynamic_matmul(const ImportContext& context) {
  const Values x = quantize_dynamically(context[0]);
  return {times_weights(context, dequantize(x[0], x[1], x[2]), 2, 3, 4)};
}

Values integer_matmul_to_real(const ImportContext& context) {
  const Value result = times_weights(context, dequantized(context, context[0], 2, 4, -2), 3, 5, 6);
  context.result_element_type = context.element_type(2);
  return {result};
}

/// The input is rounded to bytes, which matters where it has outliers. The state lies within -1 and 1 and stays real,
/// so that the recurrence runs as one kernel.
Values dynamic_lstm(const ImportContext& context) {
  Values operands = context.inputs;
  operands.resize(8);
  const Values input = quantize_dynamically(context[0]);
  operands[0] = dequantize(input[0], input[1], input[2]);
  for (const size_t position : {1, 2}) {
    const Value& q = context[position];
    expect_rank(q.type(), 3, "the weights");
    const auto setting = [&](size_t at) {
      return reshape(context[at], {q.dim(0), 1, product(axes_of(context[at].shape(), 1))});
    };
    operands[position] = move_axis(dequantize(q, setting(6 + 2 * position), setting(7 + 2 * position)), 2, 1);
  }
  return context.apply("LSTM", operands, context.attributes);
}

Values quantized_embedding(const ImportContext& context) {
  Values operands = context.inputs;
  operands.resize(8);
  for (size_t position = 2; position < 7; ++position) {
    if (context.given(position))
      operands[position] = dequantized(context, context[position], position + 6, position + 11);
  }
  return context.apply("com.microsoft.EmbedLayerNormalization", operands, context.attributes);
}

constexpr auto kImports = std::to_array<Import>({
    {"com.microsoft.DynamicQuantizeLSTM", dynamic_lstm,
     "activation_alpha activation_beta activations clip direction hidden_size input_forget"},
    {"com.microsoft.DynamicQuantizeMatMul", dynamic_matmul},
    {"com.microsoft.MatMulIntegerToFloat", integer_matmul_to_real},
    {"com.microsoft.NhwcMaxPool", [](const ImportContext& s) { return with_channels_at(s, "MaxPool", -1); },
     "auto_pad ceil_mode dilations kernel_shape pads strides"},
    {"com.microsoft.QEmbedLayerNormalization", quantized_embedding, "epsilon"},
    {"com.microsoft.QGemm", quantized_gemm, "alpha transA transB"},
    {"com.microsoft.QLinearAdd", [](const ImportContext& s) { return binary(s, Fn::add); }},
    {"com.microsoft.QLinearAveragePool", unary,
     "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"},
    {"com.microsoft.QLinearConcat", quantized_concat, "axis"},
    {"com.microsoft.QLinearConv",
     [](const ImportContext& s) { return with_channels_at(s, "QLinearConv", s.flag("channels_last") ? -1 : 1); },
     "auto_pad channels_last dilations group kernel_shape pads strides"},
    {"com.microsoft.QLinearGlobalAveragePool", unary, "channels_last"},
    {"com.microsoft.QLinearLeakyRelu", unary, "alpha"},
    {"com.microsoft.QLinearMul", [](const ImportContext& s) { return binary(s, Fn::mul); }},
    {"com.microsoft.QLinearSigmoid", unary},
    {"com.microsoft.QLinearSoftmax", quantized_softmax, "axis opset"},
    {"com.microsoft.QLinearWhere", quantized_where},
});

}  // namespace

std::span<const Import> qlinear_imports() { return kImports; }

}  // namespace cntk::onnx
