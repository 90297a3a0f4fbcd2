#pragma once

#include "distributed/team.h"
#include "training/linked_step.h"

namespace cntk::functions {

/// How the processes of distributed::world() train one model.
struct Distribution {
  /// The first of each schedule holds throughout.
  distributed::Settings settings;
  /// For so many samples each trains alone, on the same data.
  int64_t after = 0;
};

/// A Team for workers that are fed by their callers, and so must tell each other what each minibatch has.
class Workers {
 public:
  /// The minibatch of all workers together.
  struct Outcome {
    int64_t samples = 0;
    bool ends_sweep = false;
    bool has_synchronized = false;
    std::vector<Total> totals;  ///< empty if they are the step's own
  };

  Workers(Distribution distribution, LinkedStep& step);

  bool share_at(int64_t samples_seen) const { return samples_seen >= distribution_.after; }
  /// Without arguments, this worker has no share of the minibatch.
  Outcome run(Arguments& arguments, bool ends_sweep, const LinkedStep::Call& call);

  /// Gives all workers the same parameters, and returns the method's own state.
  TrainStep::State settle();
  void restore(const TrainStep::State& state);

 private:
  void begin(const Arguments& arguments, const LinkedStep::Call& call);
  Outcome share_gradients(Arguments& arguments, bool ends_sweep, const LinkedStep::Call& call);
  Outcome share_models(Arguments& arguments, bool ends_sweep, const LinkedStep::Call& call);

  Distribution distribution_;
  LinkedStep& step_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<distributed::Team> team_;  // once they have begun to work together
  TrainStep::State restored_;
};

}  // namespace cntk::functions
