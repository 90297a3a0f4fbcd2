#pragma once

#include "checkpoint/progress.h"
#include "sgd/sgd_settings.h"

namespace cntk::sgd {

/// Chooses each epoch's rate and minibatch size: from the schedules, and where those end, as AutoAdjust says.
class Adjustment {
 public:
  /// `sgd` must outlive it.
  Adjustment(const Keys& sgd_keys, const SgdSettings& sgd, Log& log);

  /// Trains on the first `samples` of the coming epoch, undoes that, and gives the mean criterion, or infinity.
  using Trial = std::function<double(double rate, int64_t minibatch_size, int64_t samples)>;

  /// Sets the rate and minibatch size of the coming epoch. False if the rate is too small to go on.
  bool plan(Progress& progress, const Trial& trial) const;

  struct Review {
    int64_t epochs_to_undo = 0;
    bool stops = false;
  };
  /// Takes the criterion of the epoch that `progress` has just counted, and may change its rate.
  Review review(Progress& progress, double criterion) const;

  bool follows_validation;
  bool follows_evaluation;  ///< the first evaluation node, rather than the criterion

 private:
  void read_review(const Keys& keys);
  void read_searches(const Keys& keys);
  int64_t search_samples(int64_t epoch) const;
  double search_rate(const Progress& progress, const Trial& trial) const;
  int64_t search_size(const Progress& progress, double rate_change, const Trial& trial) const;

  const SgdSettings* sgd_;
  Log* log_;
  enum class Mode { none, search, review } mode_ = Mode::none;
  double smallest_rate_;

  int64_t interval_ = 1;
  double reduce_below_ = 0, increase_above_ = 0;  // of the relative improvement
  double decrease_ = 1, increase_ = 1;
  bool keeps_reducing_ = false, rolls_back_ = false;

  Schedule<int64_t> search_samples_;
  int64_t remembered_rates_ = 0, refined_epochs_ = 0;

  bool searches_size_ = false;
  int64_t size_frequency_ = 1, largest_size_ = 0;
  double size_margin_ = 0;
};

}  // namespace cntk::sgd
