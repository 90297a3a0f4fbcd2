#pragma once

#include <limits>

#include "step/update.h"

namespace cntk {

/// A learner's rule, and what is fixed about it. docs/learners.md has the formulas.
struct Learner {
  enum class Kind { sgd, momentum, nesterov, adagrad, fs_adagrad, rms_prop, adam, adamax, ada_delta };
  Kind kind = Kind::sgd;

  /// Momentum weighs the new gradient by 1 - momentum, rather than by 1.
  bool unit_gain = true;
  /// The rule sees the mean of the samples' gradients, rather than their sum.
  bool mean_gradient = false;

  /// For each sample.
  double clipping_threshold = std::numeric_limits<double>::infinity();
  /// Clips each element; otherwise, the norm of each parameter's gradient.
  bool clips_elements = true;
  double l1 = 0;
  double l2 = 0;
  bool regularizes_batch_normalization = true;
  /// Whether LearnerSettings::noise may be other than 0.
  bool adds_noise = false;

  /// AdaGrad and RMSProp: divide by the mean of each parameter's multipliers.
  bool normalizes_multipliers = true;
  /// FSAdaGrad: a factor on the multipliers, before they are capped.
  double multiplier_scale = 1;
  /// Adam, Adamax and AdaDelta.
  double epsilon = 1e-8;
  /// Adam and Adamax: the `cntk` program corrects their bias as if every step were the first.
  bool counts_steps = true;
  /// Adam and Adamax: an element of a table that has no gradient stays as it is, and so does its state.
  bool is_lazy = false;
  /// AdaDelta: how much of its averages each step keeps.
  double rho = 0.95;

  struct RmsProp {
    double gamma = 0.99;
    double increase = 1.2;
    double decrease = 0.75;
    double smallest = 0.1;
    double largest = 10;
  } rms_prop;
};

/// A rate or a momentum, with the size of the minibatch for which it is meant.
struct PerSamples {
  /// The value holds for any minibatch as it stands.
  static constexpr int64_t kAnySize = 0;

  double value = 0;
  int64_t samples = 1;
};

/// The momentum with which a gradient's weight falls to 1/e in so many samples. 0 is no momentum.
PerSamples momentum_from_time_constant(double samples);

/// What may change with every minibatch.
struct LearnerSettings {
  PerSamples rate;
  PerSamples momentum;
  PerSamples variance_momentum;
  /// The standard deviation of what is added to each weight.
  double noise = 0;
  /// The size of the minibatch; 0 for the criterion's count of samples.
  int64_t samples = 0;

  /// For StepSettings::learner.
  std::vector<double> numbers() const;
};

UpdateRule update_rule(Learner learner);

}  // namespace cntk
