#pragma once

#include "distributed/model_sharing.h"

namespace cntk::distributed {

/// Keeps the ranks' steps together through a training run. For a process that is alone it changes nothing.
///
/// All must make the same calls in the same order, even one whose share of a minibatch is empty.
class Team {
 public:
  /// `step` gives the step of the moment. The device must outlive the team.
  Team(Settings settings, std::function<TrainStep&()> step, const Device& device);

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
  /// Whether the ranks have combined all that each has learned by itself.
  bool is_between_blocks() const { return samples_ == 0; }
  /// Combines it now.
  void share_block();
  /// Gives all ranks the same parameters, and the leader's step the totals of all. Returns those.
  std::vector<Total> settle();

  /// After settle(): the step's state and the method's, in a form that suits any number of ranks.
  TrainStep::State state();
  void restore(TrainStep::State state);
  /// Null unless the ranks share models. It has the method's own state.
  ModelSharing* sharing() const { return sharing_.get(); }

 private:
  std::string description() const;
  void follow_leader();

  Settings settings_;
  std::function<TrainStep&()> step_;
  const Device& device_;
  std::shared_ptr<Transport> transport_;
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
