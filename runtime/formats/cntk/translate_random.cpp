// Random numbers. They follow CNTK's distributions, but not its generator.
#include <array>
#include <bit>
#include <limits>
#include <numbers>

#include "base/error.h"
#include "base/text.h"
#include "formats/cntk/translation.h"
#include "ops/elementwise.h"
#include "ops/leaves.h"
#include "ops/random.h"
#include "ops/reductions.h"
#include "ops/scan.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

Value uniform(const TranslateContext& context, const Variable& like, int64_t stream = 0) {
  const auto seed = static_cast<uint64_t>(context.attributes().integer_or("rngSeed", 0));
  return random_like(context.translator, like, static_cast<int64_t>(seed * 2 + stream));
}

Value gumbel(const TranslateContext& context, const Variable& like) {
  return -call(Fn::log, {-call(Fn::log, {uniform(context, like)})});
}

Variable random_distribution(const TranslateContext& context) {
  const Attributes& attributes = context.attributes();
  Variable like;
  if (context.operands.empty()) {
    const Ints& shape = attributes.ints("newShape");
    like.value =
        input({context.translator.working_type(attributes.integer("newDataType") == 2 ? DType::f64 : DType::f32),
               {shape.rbegin(), shape.rend()}});
  } else {
    like = context[0];
  }
  const std::string& kind = attributes.text("randomDistributionType");
  const std::vector<double> arguments = attributes.tensor("randomDistributionArgs").to_doubles();
  if (arguments.size() != (kind == "bernoulli" ? 1 : 2)) fail("{} has the wrong number of arguments", quote(kind));

  const Value u = uniform(context, like);
  if (kind == "bernoulli") return like.with(call(Fn::less, {u, number(u, arguments[0])}));
  if (kind == "uniform") return like.with(u * (arguments[1] - arguments[0]) + arguments[0]);
  if (kind == "gumbel") return like.with(gumbel(context, like) * arguments[1] + arguments[0]);
  if (kind != "normal") refuse("the distribution {} is not supported", quote(kind));
  const Value normal =
      call(Fn::sqrt, {call(Fn::log, {u}) * -2}) * call(Fn::cos, {uniform(context, like, 1) * (2 * std::numbers::pi)});
  return like.with(normal * arguments[1] + arguments[0]);
}

/// The k largest of log-weights plus Gumbel noise are k draws without replacement.
Value distinct_draws(const TranslateContext& context, const Value& weights, int64_t count) {
  return top_k(call(Fn::log, {weights}) + gumbel(context, {weights}), 0, count)[1];
}

/// Bisects the running sum of the weights, for each of `count` places along it.
Value independent_draws(const TranslateContext& context, const Value& weights, int64_t count) {
  constexpr double kGrain = 0x1p-23;  // of one uniform number, which is too coarse for rare classes
  const int64_t classes = weights.dim(0).constant();
  const Value ends = accumulate(cast(weights, DType::f64), "sum", 0, false, false);
  const auto draw = [&](int64_t stream) {
    return cast(uniform(context, {input({weights.dtype(), {count}})}, stream), DType::f64);
  };
  const Value places = (draw(0) + (draw(1) + -0.5) * kGrain) * slice(ends, 0, classes - 1, 1);
  Value passed = expand(scalar(DType::i64, 0), {count});
  for (auto stride = std::bit_floor(static_cast<uint64_t>(classes)); stride > 0; stride /= 2) {
    const auto step = static_cast<double>(stride);
    const Value end = gather(ends, passed + (step - 1), 0, std::numeric_limits<double>::infinity());
    passed = passed + cast(call(Fn::less, {end, places}), DType::i64) * step;
  }
  return passed;
}

Variable random_sample(const TranslateContext& context) {
  const Value weights = context[0].flat().value;
  const auto draws = context.attributes().flag("allowDuplicates") ? independent_draws : distinct_draws;
  return {one_hot(draws(context, weights, context.attributes().integer("numSamples")), weights.dim(0).constant(),
                  weights.dtype())};
}

Variable inclusion_frequency(const TranslateContext& context) {
  const Value weights = cast(context[0].flat().value, DType::f64);
  const Value shares = weights / reduce(weights, "sum", {0});
  const auto count = static_cast<double>(context.attributes().integer("numSamples"));
  Value frequencies = shares * count;
  if (!context.attributes().flag("allowDuplicates")) {
    // CNTK simulates how many draws give `count` distinct classes. Newton's method solves for it.
    constexpr int kIterations = 24;
    const Value logarithms = call(Fn::guarded_log, {1 - shares});
    Value draws = number(shares, count);
    for (int i = 0; i < kIterations; ++i) {
      const Value missed = call(Fn::exp, {draws * logarithms});
      frequencies = 1 - missed;
      draws = draws + (reduce(frequencies, "sum", {0}) + -count) / reduce(missed * logarithms, "sum", {0});
    }
  }
  return context[0].with(cast(frequencies, context[0].value.dtype())).with_sample(context[0].sample());
}

constexpr auto kTranslations = std::to_array<Translation>({
    {"RandomDistribution", random_distribution},
    {"RandomSample", random_sample},
    {"RandomSampleInclusionFrequency", inclusion_frequency},
});

}  // namespace

Value random_like(Translator& translator, const Variable& like, int64_t seed) {
  if (!translator.call_counter) translator.call_counter = input({DType::i64, {}});
  if (like.axes != Variable::Axes::step || translator.loop == nullptr)
    return random_uniform(translator.call_counter, like.value.type(), seed);
  // The numbers for all steps are drawn before the recurrence.
  const Type all{like.value.dtype(), {translator.loop->axis.frames, product(like.sample())}};
  return reshape(translator.loop->add_scanned(random_uniform(translator.call_counter, all, seed)), like.value.shape());
}

std::span<const Translation> random_translations() { return kTranslations; }

}  // namespace cntk
