#pragma once

#include "functions/batch.h"
#include "learners/learner.h"
#include "step/step.h"
#include "training/schedule.h"

namespace cntk::functions {

class Computation;
class LinkedStep;

/// Changes some parameters, given their gradients. A trainer compiles a built-in rule into its step; the learner's
/// state then stays on the device until someone else needs it. Use it from one thread at a time.
class Learner {
 public:
  /// What is fixed about a built-in learner.
  using Rule = cntk::Learner;

  struct Schedules {
    Schedule rate;
    Schedule momentum;
    Schedule variance_momentum;
    Schedule noise;  ///< the standard deviation of what is added to each weight
  };

  /// A graph whose Assign operations make the update, from constants that are given the gradients.
  struct Universal {
    VariableList gradients;
    VariableList updates;
  };

  struct Counts {
    int64_t samples = 0;
    int64_t minibatches = 0;
    int64_t sweeps = 0;
  };

  Learner(VariableList parameters, const Rule& rule, Schedules schedules);
  Learner(VariableList parameters, Universal universal);
  /// Its owner makes the updates, from Trainer::gradients(), and then calls count().
  Learner(VariableList parameters, Schedule rate);
  ~Learner();

  const VariableList& parameters() const { return parameters_; }
  const Counts& counts() const { return counts_; }
  /// Null unless it is built in.
  const Rule* rule() const { return rule_ ? &*rule_ : nullptr; }
  bool is_universal() const { return universal_.has_value(); }

  double rate() const { return now(schedules_.rate); }
  const Schedule& rate_schedule() const { return schedules_.rate; }
  /// The schedule begins now.
  void reset_rate(const Schedule& rate);
  /// Whether the rule sees the mean of the samples' gradients, rather than their sum.
  void set_mean_gradient(bool on);

  /// Takes a gradient for each parameter, summed over the samples. While the rate is 0 it changes nothing, not even the
  /// counts, and returns false.
  bool update(std::vector<Batch> gradients, int64_t samples, bool ends_sweep, const std::string& device = "cpu");
  void count(int64_t samples, bool ends_sweep);
  /// The rate and the momentum, with a description of each, if the last update found them changed.
  const std::vector<std::pair<std::string, double>>& news() const { return news_; }

  /// The counts, the rate's schedule and the rule's state. It suits any learner of this kind with parameters of these
  /// shapes.
  TrainStep::State checkpoint();
  /// What checkpoint() would give with these counts, Schedule::numbers() for its rate, and this state of its rule.
  TrainStep::State checkpoint_of(const Counts& counts, const std::vector<double>& rate,
                                 const TrainStep::State& state) const;
  /// Changes nothing if it fails.
  void restore(const TrainStep::State& checkpoint);
  /// Fails if restore() would.
  void check(const TrainStep::State& checkpoint) const;
  /// Forgets momentum and the like.
  void reset_state() { set_state({}); }

 private:
  friend class LinkedStep;

  double now(const Schedule& schedule) const;
  void note_news();
  /// For the next update. `samples` is 0 for the criterion's count.
  LearnerSettings settings(int64_t samples) const;
  /// By "<position of the parameter>/<name>", or just a name. What is missing is as it began.
  TrainStep::State state() const;
  void set_state(const TrainStep::State& state);
  /// Gives a step the storage of the state with this name, or takes the step's if there is none yet.
  void share_state(const std::string& name, Module::Variable& state);

  VariableList parameters_;
  std::optional<Rule> rule_;
  std::optional<Universal> universal_;
  VariableList own_leaves_;  // of a universal update, whose state they are
  Schedules schedules_;
  Counts counts_;
  int64_t seed_ = 0;
  std::map<std::string, Module::Variable> state_;
  int64_t rule_version_ = 0;
  std::array<std::optional<double>, 2> reported_;
  std::vector<std::pair<std::string, double>> news_;
  std::unique_ptr<Computation> computation_;  // of a universal learner
  VariableList gradients_;                    // the inputs of step_
  std::unique_ptr<LinkedStep> step_;          // for update()
};

using LearnerPtr = std::shared_ptr<Learner>;

}  // namespace cntk::functions
