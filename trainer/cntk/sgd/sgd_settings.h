#pragma once

#include "formats/cntk/network.h"
#include "learners/learner.h"
#include "sgd/keys.h"
#include "step/step.h"

namespace cntk::sgd {

/// The learner and the schedules of an SGD section. Epochs count from 0.
class SgdSettings {
 public:
  /// Each minibatchSize is multiplied by `size_factor` to give samples.
  SgdSettings(const Keys& keys, int64_t size_factor);

  /// For each sample. Only if there are `rates`.
  double rate_at(int64_t epoch) const;
  PerSamples momentum_at(int64_t epoch) const;
  /// `rate` is for each sample. At 0 the parameters stay as they are.
  LearnerSettings learner_at(int64_t epoch, double rate) const;
  /// All but the learner's.
  StepSettings nodes_at(int64_t epoch) const;

  /// Warns of the keys that are meant for an operation that none of `nodes` is.
  void warn_of_idle_keys(const Network& network, const std::vector<int>& nodes) const;

  int64_t epochs;
  int64_t epoch_size;  ///< in samples; 0 is a sweep
  Schedule<int64_t> minibatch_sizes;
  Schedule<double> rates;  ///< as they were given
  bool recomputes;
  Learner learner;

 private:
  void read_rule();
  void read_momentum();
  void read_regularization();

  Keys keys_;
  std::string_view rate_key_, momentum_key_;
  Schedule<double> momenta_;
  PerSamples variance_momentum_;
  double noise_ = 0;
  Schedule<double> dropout_rates_, normalization_times_, blend_times_;
};

}  // namespace cntk::sgd
