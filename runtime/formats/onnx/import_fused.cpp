// What ONNX Runtime's optimisers fuse, taken apart again. Our passes then fuse it as suits the device.
#include <array>

#include "formats/onnx/domains.h"
#include "ops/checks.h"
#include "ops/matmul.h"
#include "ops/normalization.h"
#include "ops/reductions.h"

namespace cntk::onnx {
namespace {

Value plus_operand(const Value& x, const ImportContext& context, size_t position) {
  return context.given(position) ? broadcasting(Fn::add, {x, cast(context[position], x.dtype())}) : x;
}

/// `settings` are those of the activation, as ONNX names them.
Value activated(const ImportContext& context, const Value& x, const Attributes& settings) {
  const std::string name =
      context.choice("activation", {"", "Clip", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "ScaledTanh",
                                    "Selu", "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
  return name.empty() ? x : context.apply(name, {x}, settings)[0];
}

Values fused_convolution(const ImportContext& context) {
  const Value sum =
      context.apply("Conv", {context[0], context[1], context.given(2) ? context[2] : Value{}}, context.attributes)[0];
  const std::vector<double> numbers = context.reals("activation_params");
  Attributes settings;
  for (size_t i = 0; i < std::min<size_t>(numbers.size(), 2); ++i) {
    settings.set(i == 0 ? "alpha" : "beta", numbers[i]);
    settings.set(i == 0 ? "min" : "max", numbers[i]);
  }
  return {activated(context, plus_operand(sum, context, 3), settings)};
}

Values channels_last_convolution(const ImportContext& context) {
  Values operands = context.inputs;
  for (const size_t i : {0, 1}) operands.at(i) = move_axis(context[i], -1, 1);
  return {move_axis(context.apply("Conv", operands, context.attributes)[0], 1, -1)};
}

Values fused_gemm(const ImportContext& context) {
  Attributes settings;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    if (context.has("activation_" + name)) settings.set(name, context.real("activation_" + name, 0));
  }
  return {activated(context, context.apply("Gemm", context.inputs, context.attributes)[0], settings)};
}

Values fused_matmul(const ImportContext& context) {
  const auto operand = [&](size_t position, const std::string& letter) {
    Value x = context[position];
    if (x.rank() < 2) return x;
    if (context.flag("transBatch" + letter)) x = move_axis(x, 0, -2);
    return context.flag("trans" + letter) ? move_axis(x, -1, -2) : x;
  };
  const Value result = context.apply("MatMul", {operand(0, "A"), operand(1, "B")})[0];
  return {context.real("alpha", 1) == 1 ? result : result * context.real("alpha", 1)};
}

template <Fn Gelu>
Values biased_gelu(const ImportContext& context) {
  return {call(Gelu, {plus_operand(context[0], context, 1)})};
}

Values split_gelu(const ImportContext& context) {
  const Value x = plus_operand(context[0], context, 1);
  const Dim half = floor_div(x.dim(-1), 2);
  return {slice(x, -1, 0, half) * call(Fn::gelu, {slice(x, -1, half, half)})};
}

/// Of the last axis. The scale and the bias are operands, or kAbsent.
constexpr size_t kAbsent = SIZE_MAX;
Value normalized(const ImportContext& context, const Value& x, bool centered, size_t scale, size_t bias) {
  return plus_operand(normalize(x, context.real("epsilon", 1e-12F), centered) * context[scale], context, bias);
}

template <bool Centered>
Values skip_normalization(const ImportContext& context) {
  // The bias comes first, where it can become part of the layer before.
  const Value sum = plus_operand(plus_operand(context[0], context, Centered ? 4 : 3), context, 1);
  const Value mean = Centered ? reduce(sum, "mean", {-1}) : expand(number(sum, 0), with_axis(sum.shape(), -1, 1));
  const Value variance = reduce((sum - mean) * (sum - mean), "mean", {-1});
  return {normalized(context, sum, Centered, 2, Centered ? 3 : kAbsent), mean,
          number(sum, 1) / call(Fn::sqrt, {variance + context.real("epsilon", 1e-12F)}), sum};
}

Values embedding_normalization(const ImportContext& context) {
  const Value& words = context[0];
  expect_rank(words.type(), 2, "the words");
  const auto rows = [&](size_t table, const Value& indices) {
    return gather(context[table], checked_index(indices, context[table].dim(0), false));
  };
  Value sum = broadcasting(Fn::add, {rows(2, words), rows(3, context.given(8) ? context[8] : iota(words.dim(1)))});
  if (context.given(1)) sum = sum + rows(4, context[1]);
  const Value lengths = context.given(7) ? squeeze(reduce(equal(context[7], 1), "sum", {1}), 1)
                                         : expand(scalar(DType::i32, 0), {words.dim(0)});
  return {normalized(context, sum, true, 5, 6), lengths, sum};
}

Value group_normalized(const ImportContext& context, const Value& x) {
  const int channels = context.flag("channels_last", true) ? -1 : 1;
  const Value result = context.apply("GroupNormalization", {move_axis(x, channels, 1), context[1], context[2]},
                                     context.attributes.with("num_groups", context.attributes.integer("groups")))[0];
  return move_axis(context.flag("activation") ? call(Fn::silu, {result}) : result, 1, channels);
}

Values skip_group_normalization(const ImportContext& context) {
  if (!context.flag("channels_last", true)) refuse("the attribute 'channels_last' is 0, which is not supported");
  const Value skip = context[3].rank() == 2 ? unsqueeze(unsqueeze(context[3], 1), 1) : context[3];
  const Value sum = broadcasting(Fn::add, {plus_operand(context[0], context, 4), skip});
  return {group_normalized(context, sum), sum};
}

/// Between each row of one matrix and each of another.
Values distances(const ImportContext& context) {
  const auto squares = [](const Value& x) { return reduce(x * x, "sum", {1}); };
  const Value products = matmul(context[0], transpose(context[1], {1, 0}));
  const Value squared = maximum(products * -2 + squares(context[0]) + transpose(squares(context[1]), {1, 0}), 0);
  return {context.choice("metric", {"sqeuclidean", "euclidean"}) == "euclidean" ? call(Fn::sqrt, {squared}) : squared};
}

/// ONNX took the operator over.
Values as_standard(const ImportContext& context) { return find_import(context.operation)->import(context); }

constexpr std::string_view kFusedMatMul = "alpha transA transB transBatchA transBatchB";
constexpr std::string_view kGroupNorm = "activation channels_last epsilon groups";

constexpr auto kImports = std::to_array<Import>({
    // ONNX Runtime writes this one in the default domain.
    {"SimplifiedLayerNormalization",
     [](const ImportContext& s) { return s.apply("RMSNormalization", s.inputs, s.attributes); },
     "axis epsilon stash_type"},
    {"com.microsoft.BiasAdd", [](const ImportContext& s) { return Values{plus_operand(s[0] + s[1], s, 2)}; }},
    {"com.microsoft.BiasGelu", biased_gelu<Fn::gelu>},
    {"com.microsoft.BiasSplitGelu", split_gelu},
    {"com.microsoft.CDist", distances, "metric"},
    {"com.microsoft.DequantizeLinear", as_standard, "axis"},
    {"com.microsoft.EmbedLayerNormalization", embedding_normalization, "epsilon mask_index_type"},
    {"com.microsoft.FastGelu", biased_gelu<Fn::gelu_tanh>},
    {"com.microsoft.FusedConv", fused_convolution,
     "activation activation_params auto_pad dilations group kernel_shape pads strides"},
    {"com.microsoft.FusedGemm", fused_gemm,
     "activation activation_alpha activation_beta activation_gamma alpha beta transA transB"},
    {"com.microsoft.FusedMatMul", fused_matmul, kFusedMatMul},
    {"com.microsoft.Gelu", biased_gelu<Fn::gelu>},
    {"com.microsoft.GemmFastGelu",
     [](const ImportContext& s) { return Values{call(Fn::gelu_tanh, {plus_operand(matmul(s[0], s[1]), s, 2)})}; }},
    {"com.microsoft.GroupNorm", [](const ImportContext& s) { return Values{group_normalized(s, s[0])}; }, kGroupNorm},
    {"com.microsoft.NhwcConv", channels_last_convolution, "auto_pad dilations group kernel_shape pads strides"},
    {"com.microsoft.QuantizeLinear", as_standard, "axis"},
    {"com.microsoft.QuickGelu",
     [](const ImportContext& s) { return s.apply("Swish", {s[0]}, {{"alpha", s.real("alpha", 1.702F)}}); }, "alpha"},
    {"com.microsoft.SkipGroupNorm", skip_group_normalization, kGroupNorm},
    {"com.microsoft.SkipLayerNormalization", skip_normalization<true>, "epsilon"},
    {"com.microsoft.SkipSimplifiedLayerNormalization", skip_normalization<false>, "epsilon"},
    {"com.microsoft.TransposeMatMul", fused_matmul, kFusedMatMul},
    {"com.microsoft.Trilu", as_standard, "upper"},
});

}  // namespace

std::span<const Import> fused_imports() { return kImports; }

}  // namespace cntk::onnx
