#pragma once

#include <map>
#include <optional>

#include "api/feed.h"
#include "base/error.h"
#include "exec/executor.h"
#include "step/exchange.h"
#include "step/training_module.h"

namespace cntk {

/// What is fixed when a step is compiled.
struct StepOptions {
  /// Without one, no gradient is computed.
  UpdateRule rule;
  /// Truncated back-propagation: a sequence may go on where one of the last minibatch ended.
  bool carries_state = false;
  /// float16 or bfloat16 to multiply in half precision, which only a GPU does. Otherwise the module's own is used.
  DType precision = DType::f32;
  /// Keeps few of the forward pass's values, and computes the others again for the backward pass.
  bool recomputes = false;
  int64_t seed = 0;
  int threads = 0;  ///< 0 for every core
  /// With one, gradients, totals and the verdict on a step are those of all processes.
  std::shared_ptr<Exchange> exchange;
  /// May give a learner's state the storage that its owner has for it.
  std::function<void(Module::Variable& state)> share_state;
};

struct StepData {
  /// In the order of TrainStep::inputs(), dense or sparse. The memory is free again when run() returns. Data on a GPU
  /// is read after the work that is queued on CUDA's default stream.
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
  /// It reads and changes the module's variables in place, so other programs may share them. The device outlives it.
  TrainStep(TrainingModule module, const Device& device, const StepOptions& options);
  TrainStep(const TrainStep&) = delete;
  TrainStep& operator=(const TrainStep&) = delete;
  ~TrainStep();

  /// The inputs that the criteria need.
  const std::vector<Port>& inputs() const;
  /// With the learner's state and the totals among its variables.
  const Module& module() const;
  /// The sources of the parameters that the rule was given.
  std::vector<int> learnables() const;
  /// See VariableBinding.
  bool shares_with_writers() const;

  void run(const StepData& data, const StepSettings& settings = {});
  /// Waits for the device, and returns how many steps have succeeded.
  int64_t finish();

  /// The value that one of the module's output ports had in the last step. In host memory, until the next run.
  TensorView watched(size_t index);
  /// The same for its gradient: only for one with a tap, in a step with a rule.
  TensorView watched_gradient(size_t index);

  /// One for each criterion. Waits for the device.
  std::vector<Total> totals();
  void reset_totals();
  void set_totals(const std::vector<Total>& totals);
  /// What the last step added to each. It waits only for the forward pass.
  std::vector<Total> latest();
  /// Only the samples of that, which needs no waiting.
  int64_t latest_samples(size_t criterion) const;

  /// The parameters end to end, in an order of the step's own, and in the module's precision.
  enum class Parameters { learned, assigned };
  Tensor flat(Parameters which);
  void set_flat(Parameters which, const Tensor& elements);
  /// Returns what the learner keeps for each parameter, such as its momentum, to how it began.
  void reset_learner();

  /// Compiles the step again. All but the parameters begins anew.
  void set_exchange(std::shared_ptr<Exchange> exchange);
  const std::shared_ptr<Exchange>& exchange() const;

  /// All else that later steps depend on: the learner's state, totals, count of steps, loss scale and carried state.
  using State = std::map<std::string, Tensor>;
  /// Only the names that are `wanted`, if that is given.
  State state(const std::function<bool(std::string_view name)>& wanted = {});
  /// Fails unless each tensor fits. What `state` leaves out goes back to how it began.
  void restore(const State& state);
  /// The same, but what it leaves out stays as it is, except for carried state.
  void update(const State& state);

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

/// Fails, and names the node, if a learnable has no gradient. It compiles nothing.
void check_gradients(TrainingModule module);

}  // namespace cntk
