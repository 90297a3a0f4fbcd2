#pragma once

#include <set>

#include "functions/networks.h"
#include "training/learner.h"

namespace cntk::functions {

/// The data for a graph's inputs. Any that it does not need are passed over.
using Arguments = std::vector<std::pair<VariablePtr, Batch>>;

/// The entries whose names have this beginning, which is taken off.
TrainStep::State part_of(const TrainStep::State& state, std::string_view prefix);

/// A compiled step that follows a graph of variables, and its learners.
///
/// What the step changes stays on the device, and is fetched if anyone else reads it. What others change is sent before
/// the next run. It is compiled when first run, and again if the graph, the device or the kind of data has changed.
class LiveStep {
 public:
  struct Call {
    std::string device = "cpu";
    VariableList outputs;  ///< for output()
    std::shared_ptr<Exchange> exchange;
    int64_t samples = 0;           ///< for the learners, in place of the criterion's count
    std::optional<int64_t> steps;  ///< for random numbers, in place of the step's own count
  };

  /// With learners it trains, and minimises the first criterion. They must outlive it.
  LiveStep(VariableList criteria, const std::vector<Learner*>& learners);
  LiveStep(const LiveStep&) = delete;
  LiveStep& operator=(const LiveStep&) = delete;
  ~LiveStep();

  /// Compiles if need be, and sends what has changed.
  void prepare(const Arguments& arguments, const Call& call);
  /// Returns the samples of the first criterion. No arguments at all are an empty share of a minibatch.
  int64_t run(Arguments& arguments, const Call& call);

  // These are about the last run.
  std::vector<Total> latest();
  Batch output(const VariablePtr& variable);
  /// For a learner that is not built in.
  std::vector<Batch> gradients(const Learner& learner);

  std::vector<Total> totals();
  void set_totals(const std::vector<Total>& totals);
  /// For work on the step itself, once it is prepared. It may change the parameters and the learners' state.
  void change(const std::function<void(TrainStep&)>& work);

  /// What steps depend on, besides the parameters and the learners.
  TrainStep::State own_state();
  /// If no state of sequences is given, all those of the next run begin anew.
  void restore_own_state(TrainStep::State state);

  void set_profiling(bool on) { is_profiling_ = on; }
  std::vector<TimedKernel> take_profile();

 private:
  struct Engine;
  struct Leaf {
    VariablePtr variable;
    int node;
    uint64_t version;  // of the value that the step has
    bool is_kept = false;
    bool changes = false;
  };
  struct Member {
    Learner* learner;
    uint64_t state_version = 0;
    uint64_t rule_version = 0;
  };

  bool suits(const Arguments& arguments, const Call& call);
  void compile(const Arguments& arguments, const Call& call);
  StepOptions options_for(Flattened& graph, const Arguments& arguments, const Call& call) const;
  void send_changes();
  void lend();
  StepData data_of(Arguments& arguments);

  VariableList criteria_;
  std::vector<Member> members_;
  std::shared_ptr<Engine> engine_;
  std::optional<Flattened> graph_;
  std::vector<Leaf> leaves_;
  VariableList inputs_;
  Call compiled_for_;
  int threads_ = 0;
  bool carries_state_ = false;
  std::set<const Variable*> varying_;  // constants that have been changed
  std::optional<TrainStep::State> restored_;
  bool begins_anew_ = false;
  bool is_profiling_ = false;
  std::vector<Extents> empty_shapes_;
};

}  // namespace cntk::functions
