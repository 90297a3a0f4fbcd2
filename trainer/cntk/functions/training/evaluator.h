#pragma once

#include "training/linked_step.h"

namespace cntk::functions {

/// Adds up a metric, with the parameters as they are at each call. Dropout drops nothing, and no statistics change.
class Evaluator {
 public:
  explicit Evaluator(VariablePtr metric) : step_({std::move(metric)}, {}) {}

  /// No arguments are an empty minibatch. With `over_all_workers`, each of them must make the call.
  Total test(Arguments arguments, const std::string& device = "cpu", bool over_all_workers = false);

  /// For profiling.
  LinkedStep& step() { return step_; }

 private:
  std::mutex mutex_;
  LinkedStep step_;
};

}  // namespace cntk::functions
