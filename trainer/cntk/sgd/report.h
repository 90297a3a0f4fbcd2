#pragma once

#include "checkpoint/progress.h"
#include "learners/learner.h"
#include "sgd/criteria.h"
#include "sgd/tensorboard.h"

namespace cntk::sgd {

/// Told how many epochs are done, and the recent criterion.
using ProgressListener = std::function<void(double epochs, double criterion)>;

struct ReportSettings {
  explicit ReportSettings(const Keys& sgd);

  LogInterval lines;
  std::string tensorboard_folder;
  int64_t tensorboard_interval;
  ProgressListener listener;
};

/// What a training run shows of itself: CNTK's log lines, the progress bar and TensorBoard's events.
class Report {
 public:
  Report(const ReportSettings& settings, const Network& network, const Criteria& criteria, int64_t epochs, Log& log);

  /// Also when an epoch is resumed.
  void begin_epoch(const Progress& progress, const PerSamples& momentum, const StepSettings& nodes, TrainStep& step);
  void after_minibatch(const Progress& progress, double fraction, TrainStep& step);
  /// These two take the progress that counts the epoch.
  void end_epoch(const Progress& progress, TrainStep& step);
  void validated(const Progress& progress, const Totals& totals);

 private:
  void log_change(std::string_view name, std::optional<double> before, std::optional<double> now);
  void plot(std::string_view prefix, const Totals& totals, int64_t step);

  const ReportSettings* settings_;
  const Criteria* criteria_;
  int64_t epochs_;
  Log* log_;
  std::optional<TensorBoard> tensorboard_;

  std::string last_settings_;
  StepSettings last_nodes_;
  std::string label_;
  Stopwatch epoch_time_, line_time_;
  int64_t logged_ = 0;
  Totals at_last_line_, at_last_event_;
};

}  // namespace cntk::sgd
