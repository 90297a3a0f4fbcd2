#pragma once

#include "functions/linked_graph.h"
#include "training/learner.h"

namespace cntk::functions {

/// The data for a graph's inputs. Any that it does not need are passed over.
using Arguments = std::vector<std::pair<VariablePtr, Batch>>;

/// The entries whose names have this beginning, which is taken off.
TrainStep::State part_of(const TrainStep::State& state, std::string_view prefix);

/// How a trainer computes.
struct StepChoices {
  /// From "fp32", "fp16" or "bf16"; or "" for none.
  static std::optional<DType> precision_called(std::string_view name);

  std::optional<DType> precision;  ///< of products, in place of precision()
  bool recomputes = false;         ///< as in StepOptions
};

/// A compiled step that follows a graph of variables, and its learners.
///
/// It works in the storage of the parameters, and of the learners' state. It is compiled when first run, and again if
/// the graph, the device or the kind of data has changed.
class LinkedStep {
 public:
  struct Call {
    std::string device = "cpu";
    VariableList outputs;          ///< for output()
    int64_t samples = 0;           ///< for the learners, in place of the criterion's count
    std::optional<int64_t> steps;  ///< for random numbers, in place of the step's own count
  };

  /// With learners it trains, and minimises the first criterion. They must outlive it.
  LinkedStep(VariableList criteria, const std::vector<Learner*>& learners);
  LinkedStep(const LinkedStep&) = delete;
  LinkedStep& operator=(const LinkedStep&) = delete;
  ~LinkedStep();

  /// Fails, and names the node, if a learner's parameter has no gradient.
  void check_gradients() const;

  /// Compiles if need be.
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
  /// Once it is prepared, and until the next run. Any exchange that it is given stays when it is compiled again.
  TrainStep& step();

  /// What steps depend on, besides the parameters and the learners.
  TrainStep::State own_state();
  /// If no state of sequences is given, all those of the next run begin anew.
  void restore_own_state(TrainStep::State state);

  /// They hold from the next run.
  StepChoices& choices() { return choices_; }

  void set_profiling(bool on) { is_profiling_ = on; }
  std::vector<TimedKernel> take_profile();

 private:
  struct Compiled;

  /// What a step depends on, besides its graph and its call.
  Ints form() const;
  bool suits(const Arguments& arguments, const Call& call) const;
  LinkedGraph link(const VariableList& outputs, const Arguments& arguments) const;
  void compile(const Arguments& arguments, const Call& call);
  StepData data_of(Arguments& arguments);

  VariableList criteria_;
  std::vector<Learner*> learners_;
  StepChoices choices_;
  std::unique_ptr<Compiled> compiled_;
  std::optional<TrainStep::State> restored_;
  bool begins_anew_ = false;
  bool is_profiling_ = false;
  std::vector<Extents> empty_shapes_;
};

}  // namespace cntk::functions
