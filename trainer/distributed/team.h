#pragma once

#include "distributed/model_sharing.h"

namespace cntk::distributed {

/// Keeps the ranks' steps together through a training run. For a process that is alone it changes nothing.
///
/// Every rank goes through the same minibatches, and keeps its share of each, which may be empty. So all make the same
/// calls in the same order, and none can run out of data before the others.
class Team {
 public:
  /// All must outlive it.
  Team(const Settings& settings, TrainStep& step, const Device& device);

  /// Before an epoch is planned, or its checkpoint restored. Returns a line for the log if the way of working has
  /// changed.
  std::optional<std::string> enter(int64_t epoch);

  /// Whether each rank takes only its share of the epoch's minibatches.
  bool splits_minibatches() const { return is_working_; }
  /// Whether each step adds up all shares. Every rank must then run it, even with no samples.
  bool shares_gradients() const { return format_.has_value(); }

  /// Before the first minibatch, and before the first after settle().
  void begin();
  /// Returns whether to take this chance for something that needs all processes, such as deciding to stop.
  bool after_minibatch(int64_t own_samples, int64_t samples);
  /// Gives all ranks the same parameters, and the leader's step the totals of all. Returns those.
  std::vector<Total> settle();

  /// After settle(): the step's state and the method's, in a form that suits any number of ranks.
  TrainStep::State state();
  void restore(TrainStep::State state);

 private:
  std::string description() const;
  void follow_leader();
  void share_block();

  const Settings& settings_;
  TrainStep& step_;
  const Device& device_;
  std::unique_ptr<Transport> transport_;
  std::unique_ptr<ModelSharing> sharing_;
  bool is_working_ = false;
  std::optional<GradientFormat> format_;
  int64_t block_samples_ = 0;
  int64_t own_samples_ = 0;  // of this block so far
  int64_t samples_ = 0;
  int64_t minibatches_ = 0;  // since the last chance
};

/// Those of all ranks. Needs all processes.
std::vector<Total> add_up(std::vector<Total> totals);

}  // namespace cntk::distributed
