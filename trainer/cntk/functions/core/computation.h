#pragma once

#include <list>

#include "functions/batch.h"

namespace cntk {
class Session;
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
};

/// What makes the backward pass, which computes the forward pass again, see the same numbers.
struct ForwardRecord {
  int64_t call = 0;                                     ///< for random numbers
  std::vector<std::pair<VariablePtr, Tensor>> changed;  ///< the earlier values of running statistics
};

/// Evaluates and differentiates a graph. It compiles when first run, and follows changes of the graph's values.
///
/// Weights that stay the same are folded and packed as in a loaded model. Once one changes they become inputs of the
/// program, until they have been left alone for a while.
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

 private:
  class Variant;

  Variant& variant_for(const std::vector<Batch>& data);

  Goal goal_;
  VariableList arguments_;
  std::recursive_mutex mutex_;
  std::list<Variant> variants_;  // the most recently used first
  std::atomic<Session*> running_ = nullptr;
  std::atomic<bool> cancelled_ = false;
  int64_t calls_ = 0;
  int64_t patience_ = 64;  // how many calls the weights must rest before they are folded again
};

/// The threads that computing on a CPU may use from now on; 0 for every core.
void set_thread_count(int threads);
int thread_count();

}  // namespace cntk::functions
