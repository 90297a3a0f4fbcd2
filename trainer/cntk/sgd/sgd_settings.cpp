#include "sgd/sgd_settings.h"

#include <array>
#include <cmath>

#include "base/error.h"

namespace cntk::sgd {
namespace {

using Kind = Learner::Kind;

constexpr int64_t kUsualMinibatchSize = 256;
constexpr double kUsualMomentum = 0.9;

Kind kind_of(const Config& section) {
  if (section.flag("useAdagrad", false)) return Kind::adagrad;
  const auto given = section.find("gradUpdateType");
  if (!given || given->text().empty()) return Kind::momentum;
  constexpr std::array kKinds{Kind::momentum, Kind::adagrad,   Kind::fs_adagrad, Kind::rms_prop, Kind::adam,
                              Kind::adamax,   Kind::ada_delta, Kind::momentum,   Kind::momentum};
  return kKinds.at(
      given->choice({"none", "adaGrad", "fsAdaGrad", "rmsProp", "adam", "adamax", "adaDelta", "normal", "simple"}));
}

/// Until a schedule leaves 0, each node keeps the value that the network gives it.
std::optional<double> override_at(const Schedule<double>& schedule, int64_t epoch) {
  return schedule.is_zero_through(epoch) ? std::nullopt : std::optional(schedule.at(epoch));
}

}  // namespace

SgdSettings::SgdSettings(const Keys& keys, int64_t size_factor)
    : epochs(keys.section.at("maxEpochs").integer_from(0)),
      epoch_size(keys.integer("epochSize", 0)),
      minibatch_sizes(keys.sizes("minibatchSize", {{kUsualMinibatchSize}})),
      recomputes(keys.section.flag("recompute", false)),
      keys_(keys),
      rate_key_(keys.one_of({"learningRatesPerSample", "learningRatesPerMB"})),
      dropout_rates_(keys.numbers("dropoutRate", Range::kFraction)),
      normalization_times_(keys.numbers("batchNormalizationTimeConstant", Range::kAny)),
      blend_times_(keys.numbers("batchNormalizationBlendTimeConstant", Range::kNotNegative)) {
  for (int64_t& size : minibatch_sizes.values) size = std::min<int64_t>(size, INT64_MAX / size_factor) * size_factor;
  if (!rate_key_.empty()) rates = keys.numbers(rate_key_);
  read_rule();
  read_momentum();
  read_regularization();
}

void SgdSettings::read_rule() {
  const Kind kind = learner.kind = kind_of(keys_.section);
  learner.mean_gradient = keys_.section.flag("useMeanGradient", false);

  keys_.need(kind == Kind::adagrad || kind == Kind::rms_prop, {"normWithAveMultiplier"},
             "unless gradUpdateType is adaGrad or rmsProp");
  learner.normalizes_multipliers = keys_.section.flag("normWithAveMultiplier", true);

  keys_.need(kind == Kind::rms_prop, {"rms_gamma", "rms_wgt_inc", "rms_wgt_dec", "rms_wgt_min", "rms_wgt_max"},
             "unless gradUpdateType is rmsProp");
  Learner::RmsProp& rms = learner.rms_prop;
  rms = {keys_.number("rms_gamma", rms.gamma, Range::kFraction), keys_.number("rms_wgt_inc", rms.increase),
         keys_.number("rms_wgt_dec", rms.decrease), keys_.number("rms_wgt_min", rms.smallest),
         keys_.number("rms_wgt_max", rms.largest)};

  keys_.need(kind == Kind::fs_adagrad, {"varianceTimeConstant", "fsAdagradTargetAvDenom"},
             "unless gradUpdateType is fsAdaGrad");
  constexpr double kUsualVarianceTime = 720'000;
  variance_momentum_ = momentum_from_time_constant(keys_.number("varianceTimeConstant", kUsualVarianceTime));
  learner.multiplier_scale = keys_.number("fsAdagradTargetAvDenom", learner.multiplier_scale);

  const bool is_adam = kind == Kind::adam || kind == Kind::adamax;
  keys_.need(is_adam, {"adam_meanMomentum", "adam_varMomentum", "adam_epsilon", "adam_countSteps", "adam_lazy"},
             "unless gradUpdateType is adam or adamax");
  if (is_adam) {
    constexpr double kUsualVarianceMomentum = 0.999;
    momentum_key_ = "adam_meanMomentum";
    momenta_ = {{keys_.number(momentum_key_, kUsualMomentum, Range::kFraction)}};
    variance_momentum_ = {keys_.number("adam_varMomentum", kUsualVarianceMomentum, Range::kFraction),
                          PerSamples::kAnySize};
    learner.epsilon = keys_.number("adam_epsilon", learner.epsilon);
    learner.counts_steps = keys_.section.flag("adam_countSteps", true);
    learner.is_lazy = keys_.section.flag("adam_lazy", false);
  }

  keys_.need(kind == Kind::ada_delta, {"adaDelta_rho", "adaDelta_epsilon"}, "unless gradUpdateType is adaDelta");
  if (kind == Kind::ada_delta) {
    learner.rho = keys_.number("adaDelta_rho", learner.rho, Range::kFraction);
    learner.epsilon = keys_.number("adaDelta_epsilon", learner.epsilon);
  }
}

void SgdSettings::read_momentum() {
  const std::initializer_list<std::string_view> spellings{"momentumPerMB", "momentumPerSample",
                                                          "momentumAsTimeConstant"};
  const bool takes_schedule = learner.kind == Kind::momentum || learner.kind == Kind::fs_adagrad;
  keys_.need(takes_schedule, spellings,
             momentum_key_.empty() ? "with this gradUpdateType" : "with Adam, which takes adam_meanMomentum");
  if (takes_schedule) {
    momentum_key_ = keys_.one_of(spellings);
    if (momentum_key_.empty()) momentum_key_ = "momentumPerMB";
    momenta_ = keys_.numbers(momentum_key_, momentum_key_ == "momentumAsTimeConstant" ? Range{} : Range::kFraction);
    if (momenta_.values.empty()) momenta_ = {{kUsualMomentum}};
  }

  const bool has_momentum = !momenta_.is_zero_through(std::ssize(momenta_.values));
  learner.unit_gain = keys_.section.flag("unitGain", true);
  keys_.need(has_momentum || learner.unit_gain, {"unitGain"}, "without momentum");
  const bool is_nesterov = keys_.section.flag("useNAG", false);
  keys_.need(!is_nesterov || (learner.kind == Kind::momentum && has_momentum), {"useNAG"},
             "without momentum and gradUpdateType = none");
  if (learner.kind == Kind::momentum)
    learner.kind = !has_momentum ? Kind::sgd : is_nesterov ? Kind::nesterov : Kind::momentum;
}

void SgdSettings::read_regularization() {
  learner.clipping_threshold = keys_.number("clippingThresholdPerSample", Range::kInfinity, Range::kPositive);
  learner.clips_elements = keys_.section.flag("gradientClippingWithTruncation", true);
  keys_.need(keys_.section.has("clippingThresholdPerSample"), {"gradientClippingWithTruncation"},
             "without clippingThresholdPerSample");
  learner.l1 = keys_.number("L1RegWeight", 0);
  learner.l2 = keys_.number("L2RegWeight", 0);
  learner.regularizes_batch_normalization = !keys_.section.flag("disableRegInBatchNormalization", false);
  keys_.need(learner.regularizes_batch_normalization || learner.l1 > 0 || learner.l2 > 0,
             {"disableRegInBatchNormalization"}, "without L1RegWeight or L2RegWeight");
  noise_ = keys_.number("gaussianNoiseInjectStd", 0);
  learner.adds_noise = noise_ > 0;
}

double SgdSettings::rate_at(int64_t epoch) const {
  return rates.at(epoch) / static_cast<double>(rate_key_ == "learningRatesPerMB" ? minibatch_sizes.at(epoch) : 1);
}

PerSamples SgdSettings::momentum_at(int64_t epoch) const {
  if (momentum_key_.empty()) return {};
  const double value = momenta_.at(epoch);
  if (momentum_key_ == "momentumAsTimeConstant") return momentum_from_time_constant(value);
  if (momentum_key_ == "momentumPerSample") return {value};
  const bool is_rescaled = momentum_key_ == "momentumPerMB" && !learner.mean_gradient;
  return {value, is_rescaled ? minibatch_sizes.at(epoch) : PerSamples::kAnySize};
}

LearnerSettings SgdSettings::learner_at(int64_t epoch, double rate) const {
  if (rate == 0) return {.variance_momentum = variance_momentum_};
  const bool is_as_given = learner.mean_gradient && rate_key_ == "learningRatesPerMB";
  const PerSamples for_any_size{rate * static_cast<double>(minibatch_sizes.at(epoch)), PerSamples::kAnySize};
  return {is_as_given ? for_any_size : PerSamples{rate}, momentum_at(epoch), variance_momentum_, noise_};
}

StepSettings SgdSettings::nodes_at(int64_t epoch) const {
  return {.dropout_rate = override_at(dropout_rates_, epoch),
          .normalization_time_constant = override_at(normalization_times_, epoch),
          .blend_time_constant = override_at(blend_times_, epoch)};
}

void SgdSettings::warn_of_idle_keys(const Network& network, const std::vector<int>& nodes) const {
  const auto need = [&](std::string_view operation, bool is_off, std::string_view key) {
    const auto is_one = [&](int node) { return network.nodes[node].operation.ends_with(operation); };
    keys_.need(is_off || std::ranges::any_of(nodes, is_one), {key},
               format("because the criterion depends on no {} node", operation));
  };
  need("Dropout", dropout_rates_.is_zero_through(epochs), "dropoutRate");
  need("BatchNormalization", normalization_times_.is_zero_through(epochs), "batchNormalizationTimeConstant");
  need("BatchNormalization", blend_times_.is_zero_through(epochs), "batchNormalizationBlendTimeConstant");
  need("BatchNormalization", learner.regularizes_batch_normalization, "disableRegInBatchNormalization");
}

}  // namespace cntk::sgd
