#pragma once

#include <list>
#include <map>

#include "functions/batch.h"

namespace cntk {
class Session;
class State;
}  // namespace cntk

namespace cntk::functions {

/// What a Computation gives.
struct Goal {
  VariableList outputs;
  /// The variables whose sum is differentiated, and the inputs, parameters or constants that it is differentiated by.
  VariableList roots;
  VariableList wrt;
  /// Whether the caller gives the gradient of each root, in place of ones.
  bool seeded = false;
  /// Dropout drops, and batch normalisation gathers statistics.
  bool training = false;
  std::string device = "cpu";
  /// Counts runs. The goals of one function share it, so that a sequence goes on only from that function's last call.
  std::shared_ptr<std::atomic<int64_t>> calls = std::make_shared<std::atomic<int64_t>>();
};

/// What makes the backward pass, which computes the forward pass again, see the same numbers.
struct ForwardRecord {
  int64_t call = 0;                      ///< for random numbers
  std::map<VariablePtr, Tensor> values;  ///< of the parameters and constants
  std::function<bool()> is_current;      ///< false once a setting has changed, such as a dropout rate
};

/// Evaluates and differentiates a graph. It compiles when first run, and follows changes of the graph's values.
///
/// Weights that stay the same are folded and packed as in a loaded model. Those that change are variables, which it
/// shares with any trainer on its device, until they have been left alone for a while. Free sizes stay symbolic, unless
/// the graph or the data needs a program for exact ones.
class Computation {
 public:
  explicit Computation(Goal goal);
  ~Computation();

  /// The inputs that the goal needs.
  const VariableList& arguments() const { return arguments_; }

  /// `data` has the arguments, and then any gradients of the roots. The result has the outputs, and then the gradients.
  ///
  /// A forward pass fills `record`, and leaves what Assign does to the backward pass, which reads it.
  std::vector<Batch> run(std::vector<Batch> data, ForwardRecord* record = nullptr);

  /// While this is set, runs throw Cancelled and change nothing. A signal handler may set it.
  void set_cancelled(bool cancelled);

  /// How many programs it has compiled.
  int64_t compilations() const { return compilations_; }

 private:
  class Variant;

  Variant& variant_for(const std::vector<Batch>& data, bool has_exact_sizes);
  std::vector<Batch> run(Variant& variant, const std::vector<Batch>& data, ForwardRecord* record);

  Goal goal_;
  VariableList arguments_;
  std::recursive_mutex mutex_;
  std::list<Variant> variants_;  // the most recently used first
  std::atomic<Session*> running_ = nullptr;
  std::atomic<bool> cancelled_ = false;
  std::vector<State> states_;  // of the sequences of the last run
  int64_t last_call_ = 0;      // among the goal's calls
  int64_t runs_ = 0;
  int64_t compilations_ = 0;
  int64_t patience_ = 64;  // how many calls the weights must stay the same before they are folded again
  bool needs_exact_sizes_ = false;
};

/// The threads that computing on a CPU may use from now on; 0 for every core.
void set_thread_count(int threads);
int thread_count();

/// The precision of products from now on: float32, float16 or bfloat16. With none, each model has its own.
void set_precision(std::optional<DType> precision);
std::optional<DType> precision();

}  // namespace cntk::functions
