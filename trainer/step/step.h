#pragma once

#include <map>
#include <optional>

#include "api/feed.h"
#include "base/error.h"
#include "exec/executor.h"
#include "formats/cntk/network.h"
#include "step/exchange.h"
#include "step/update.h"

namespace cntk {

/// What is fixed when a step is compiled.
struct StepOptions {
  /// Nodes to add up over minibatches. The first is the criterion, which training minimises.
  std::vector<int> criteria;
  /// Without one, no gradient is computed.
  UpdateRule rule;
  /// Dropout drops, and batch normalisation gathers statistics. Turn it off to test or validate.
  bool training = true;
  /// Inputs that are fed as sparse rows although the network declares them dense. It matters only for speed.
  std::vector<int> sparse_inputs;
  /// Truncated back-propagation: a sequence may go on where one of the last minibatch ended.
  bool carries_state = false;
  /// float16 or bfloat16 to multiply in half precision, which only a GPU does. Otherwise the network's own is used.
  DType precision = DType::f32;
  int64_t seed = 0;
  int rank = 0;     ///< among processes; each drops other units
  int threads = 0;  ///< 0 for every core
  /// Nodes whose values can be read after a step.
  std::vector<int> watched;
  /// With one, gradients, totals and the verdict on a step are those of all processes.
  std::shared_ptr<Exchange> exchange;
};

/// What may change with every minibatch. Where one is missing, each node keeps its own.
struct StepSettings {
  std::vector<double> learner;
  std::optional<double> dropout_rate;
  std::optional<double> normalization_time_constant;
  std::optional<double> blend_time_constant;
  /// Decides the random numbers, in place of the step's own seed.
  std::optional<int64_t> seed;
  /// Decides them too, in place of the step's own count.
  std::optional<int64_t> steps;
};

struct StepData {
  /// In the order of TrainStep::inputs(), dense or sparse. The memory is free again when run() returns.
  std::vector<TensorView> inputs;
  /// With carried state: for each sequence, the one of the last minibatch that it continues, or -1. Empty is all -1.
  Ints continues;
};

/// A criterion, added up since the totals were last reset. The samples are the node's rows, or if it is one number for
/// the minibatch, the rows of what it is computed from.
struct Total {
  double sum = 0;
  int64_t samples = 0;
};

/// One run of one kernel. Times are in seconds, from the beginning of the first profiled run.
struct TimedKernel {
  std::string label;
  std::string operation;
  double start = 0;
  double seconds = 0;
};

/// The criterion of a step with a rule is not finite. The minibatch has changed nothing; the message names the first
/// such node.
class NotFinite : public Error {
 public:
  NotFinite(std::string message, int64_t failed_step) : Error(Kind::invalid, std::move(message)), step(failed_step) {}
  int64_t step;  ///< how many steps came before it
};

/// Forward pass, gradient and update as one compiled graph, with all that they change kept on the device.
///
/// On a CPU, results depend only on the state, the data and the number of threads. On a GPU, run() only queues the
/// work, so the next call of any member may be the one that throws for it.
class TrainStep {
 public:
  /// Starts from the network's parameters. It keeps no reference to the network. A parameter that is neither learned
  /// nor assigned is folded in, unless it has the flag "variable".
  TrainStep(const Network& network, const Device& device, const StepOptions& options);
  TrainStep(const TrainStep&) = delete;
  TrainStep& operator=(const TrainStep&) = delete;
  ~TrainStep();

  /// The inputs that the criteria need.
  const std::vector<Port>& inputs() const;
  /// The nodes of the parameters that the rule was given.
  const std::vector<int>& learnables() const;

  void run(const StepData& data, const StepSettings& settings = {});

  /// The value that one of StepOptions::watched had in the last step. In host memory, until the next run.
  TensorView watched(size_t index);
  /// The same for its gradient: only for a Trace node with logGradientToo, in a training step with a rule.
  TensorView watched_gradient(size_t index);

  /// One for each criterion. Waits for the device.
  std::vector<Total> totals();
  void reset_totals();
  void set_totals(const std::vector<Total>& totals);
  /// What the last step added to each.
  std::vector<Total> latest();
  /// Only the samples of that, which needs no waiting.
  int64_t latest_samples(size_t criterion) const;

  /// Copies parameters and running statistics into, or out of, the network that the step was made from.
  void store_parameters(Network& network);
  void load_parameters(const Network& network);
  /// The nodes of the parameters that are not folded in, and for each whether steps change it.
  std::map<int, bool> kept_parameters() const;
  Tensor parameter(int node);
  void set_parameter(int node, const Tensor& value);

  /// The parameters end to end, in an order of the step's own, and in the network's precision.
  enum class Parameters { learned, assigned };
  Tensor flat(Parameters which);
  void set_flat(Parameters which, const Tensor& elements);
  /// Returns what the learner keeps for each parameter, such as its momentum, to how it began.
  void reset_learner();

  /// Compiles the step again. It begins anew, from the parameters of `network`.
  void set_exchange(const Network& network, std::shared_ptr<Exchange> exchange);

  /// All else that later steps depend on: the learner's state, totals, count of steps, loss scale and carried state.
  using State = std::map<std::string, Tensor>;
  State state();
  /// The part of it that a learner or the step keeps under names with this beginning, which is taken off.
  State state(std::string_view prefix);
  /// Leaves all else alone. What `part` leaves out goes back to how it began.
  void restore(std::string_view prefix, const State& part);
  /// Fails unless each tensor fits. What `state` leaves out goes back to how it began.
  void restore(const State& state);

  /// In float16: the factor on the loss, and how many steps have been skipped because their gradients overflowed.
  struct LossScale {
    double scale = 1;
    int64_t skipped = 0;
  };
  LossScale loss_scale();

  /// While it is on, each kernel is waited for and timed.
  void set_profiling(bool on);
  /// Every kernel that has run while profiling was on, in order, since the last call.
  std::vector<TimedKernel> take_profile();

 private:
  class Runner;
  std::unique_ptr<Runner> runner_;
};

}  // namespace cntk
