#pragma once

#include "distributed/model_sharing.h"
#include "training/linked_step.h"

namespace cntk::functions {

/// How the processes of distributed::world() train one model.
struct Distribution {
  /// The first of each schedule holds throughout.
  distributed::Settings settings;
  /// For so many samples each trains alone, on the same data.
  int64_t after = 0;
};

/// Keeps one worker's step in time with the others'. All must make the same calls in the same order.
class Workers {
 public:
  /// The minibatch of all workers together.
  struct Outcome {
    int64_t samples = 0;
    bool ends_sweep = false;
    bool has_synchronized = false;
    std::vector<Total> totals;  ///< empty if they are the step's own
  };

  Workers(Distribution distribution, VariableList parameters, LinkedStep& step);

  bool share_at(int64_t samples_seen) const { return samples_seen >= distribution_.after; }
  /// Without arguments, this worker has no share of the minibatch.
  Outcome run(Arguments& arguments, bool ends_sweep, LinkedStep::Call call);

  /// Gives all workers the same parameters, and returns the method's own state.
  TrainStep::State settle();
  void restore(const TrainStep::State& state);

 private:
  void begin(const Arguments& arguments, const LinkedStep::Call& call);
  Outcome share_gradients(Arguments& arguments, bool ends_sweep, LinkedStep::Call& call);
  Outcome share_models(Arguments& arguments, bool ends_sweep, const LinkedStep::Call& call);
  void end_block();

  Distribution distribution_;
  VariableList parameters_;
  LinkedStep& step_;
  std::unique_ptr<distributed::ModelSharing> sharing_;
  std::shared_ptr<Exchange> exchange_;
  bool has_begun_ = false;
  int64_t own_samples_ = 0;  // of this block
  int64_t samples_ = 0;
};

}  // namespace cntk::functions
