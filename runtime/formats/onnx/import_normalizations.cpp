#include <array>
#include <cmath>

#include "formats/onnx/import.h"
#include "ops/checks.h"
#include "ops/conv_pool.h"
#include "ops/normalization.h"
#include "ops/reductions.h"

namespace cntk::onnx {
namespace {

double epsilon_of(const ImportContext& context) { return context.real("epsilon", 1e-5F); }

Value per_channel(const Value& vector, const Value& x) {
  expect_rank_at_least(x.type(), 2, "the input");
  return along(vector, 1, x.rank());
}

Values batch_normalization(const ImportContext& context) {
  const Value x = context[0].rank() == 1 ? unsqueeze(context[0], 1) : context[0];
  const auto statistic = [&](size_t i) {
    return cast(context[i].rank() > 1 ? context[i] : per_channel(context[i], x), x.dtype());
  };
  const auto normalized = [&](const Value& mean, const Value& variance) {
    return reshape(batch_normalize(x, statistic(1), statistic(2), mean, variance, epsilon_of(context)),
                   context[0].shape());
  };
  if (!context.flag("training_mode")) return {normalized(statistic(3), statistic(4))};
  expect_rank_at_least(x.type(), 2, "the input");
  Ints others = axes_from(1, x.rank());
  others[0] = 0;
  const Value mean = reduce(x, "mean", others);
  const Value variance = reduce((x - mean) * (x - mean), "mean", others);
  const double momentum = context.real("momentum", 0.9F);
  const auto updated = [&](const Value& old, const Value& seen) {
    return old * momentum + cast(reshape(seen, old.shape()), old.dtype()) * (1 - momentum);
  };
  return {normalized(mean, variance), updated(context[3], mean), updated(context[4], variance)};
}

Value from_axis_on(const ImportContext& context, bool centered) {
  const Value& x = context[0];
  const Value scaled =
      cast(reshape(normalize(flatten_from(x, context.axis(-1)), epsilon_of(context), centered), x.shape()),
           context[1].dtype()) *
      context[1];
  return context.given(2) ? scaled + context[2] : scaled;
}

Values layer_normalization(const ImportContext& context) {
  const Value result = from_axis_on(context, true);
  if (!context.wants(1) && !context.wants(2)) return {result};
  const Value& x = context[0];
  const Ints axes = axes_from(context.axis(-1), x.rank());
  const Value mean = reduce(x, "mean", axes);
  const Value deviation = call(Fn::sqrt, {reduce((x - mean) * (x - mean), "mean", axes) + epsilon_of(context)});
  return {result, cast(mean, DType::f32), cast(number(x, 1) / deviation, DType::f32)};
}

/// In opset 18, the scale and bias have a number for each group rather than each channel.
Value in_groups(const ImportContext& context, const Dim& groups) {
  const Value& x = context[0];
  const Dim channels_each = floor_div(x.dim(1), groups);
  const Value rows = reshape(x, {x.dim(0), groups, channels_each * product(axes_of(x.shape(), 2))});
  const auto setting = [&](size_t i) {
    return per_channel(context[i].dim(0) == groups ? repeat_each(context[i], 0, channels_each) : context[i], x);
  };
  return reshape(normalize(rows, epsilon_of(context), true), x.shape()) * setting(1) + setting(2);
}

Values unit_norm(const ImportContext& context) {
  const Value& x = context[0];
  const int64_t power = context.integer("p", 2);
  if (power != 1 && power != 2) refuse("the attribute 'p' is {}, which is not supported", power);
  const Value sum = reduce(power == 1 ? call(Fn::abs, {x}) : x * x, "sum", {context.axis(-1)});
  return {x / select(sum, power == 1 ? sum : call(Fn::sqrt, {sum}), HUGE_VAL)};
}

/// Before opset 9, each sample had its own statistics.
Values mean_variance_normalization(const ImportContext& context) {
  const Value& x = context[0];
  const bool is_early = context.opset < 9 || context.has("across_channels") || context.has("normalize_variance");
  Ints axes =
      context.ints("axes", is_early ? axes_from(context.flag("across_channels") ? 1 : 2, x.rank()) : Ints{0, 2, 3});
  if (axes.empty()) axes = axes_from(0, x.rank());
  const Value centered = x - reduce(x, "mean", axes);
  if (!context.flag("normalize_variance", true)) return {centered};
  return {centered / (call(Fn::sqrt, {reduce(centered * centered, "mean", axes)}) + context.real("epsilon", 1e-9))};
}

Values local_response_normalization(const ImportContext& context) {
  const Value& x = context[0];
  const int64_t size = context.attributes.integer("size");
  const Value squares = reshape(x * x, {x.dim(0), 1, x.dim(1), product(axes_of(x.shape(), 2))});
  const Window window{{size, 1}, {1, 1}, {1, 1}, {floor_div(Dim(size) - 1, 2), 0}, axes_of(squares.shape(), 2)};
  const Value means = reshape(pool(squares, window, Pooling::average_with_padding), x.shape());
  return {x / call(Fn::pow, {means * context.real("alpha", 1e-4) + context.real("bias", 1),
                             number(x, context.real("beta", 0.75))})};
}

Values image_scaler(const ImportContext& context) {
  const Value scaled = context[0] * context.real("scale", 1);
  return {context.has("bias") ? scaled + per_channel(cast(context.operand_or(1, "bias"), scaled.dtype()), scaled)
                              : scaled};
}

constexpr std::string_view kBatchNormalization = "epsilon is_test momentum spatial training_mode";

constexpr auto kImports = std::to_array<Import>({
    {"BatchNormalization", batch_normalization, kBatchNormalization},
    {"GroupNormalization",
     [](const ImportContext& s) { return Values{in_groups(s, s.attributes.integer("num_groups"))}; },
     "epsilon num_groups stash_type"},
    {"ImageScaler", image_scaler, "bias scale"},
    {"InstanceNormalization", [](const ImportContext& s) { return Values{in_groups(s, s[0].dim(1))}; }, "epsilon"},
    {"LRN", local_response_normalization, "alpha beta bias size"},
    {"LayerNormalization", layer_normalization, "axis epsilon stash_type"},
    {"LpNormalization", unit_norm, "axis p"},
    {"MeanVarianceNormalization", mean_variance_normalization, "axes epsilon across_channels normalize_variance"},
    {"RMSNormalization", [](const ImportContext& s) { return Values{from_axis_on(s, false)}; },
     "axis epsilon stash_type"},
    {"SpatialBN", batch_normalization, kBatchNormalization},
});

}  // namespace

std::span<const Import> normalization_imports() { return kImports; }

}  // namespace cntk::onnx
