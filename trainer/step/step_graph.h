#pragma once

#include "step/step.h"

namespace cntk {

/// A module with the gradients and updates of a step added. Its `continues` holds StepData's.
struct StepGraph : TrainingModule {
  /// For each criterion, the output that has its sum over a minibatch.
  std::vector<int> sums;
  int shared_samples = -1;  ///< with an exchange: an output that has them for all processes, as float64
  int is_finite = -1;       ///< an output that is 0 if the step has failed
  /// By the position among the output ports.
  std::map<size_t, Port> watched_gradients;
};

/// The number of sequences in the last minibatch, for carried state.
constexpr std::string_view kCarriedRows = "carried.rows";
constexpr std::string_view kLossScale = "loss scale/factor";
constexpr std::string_view kSkippedSteps = "loss scale/skipped";

inline std::string total_name(size_t criterion) { return format("total/{}", criterion); }

/// The whole step, before the passes. `model.precision` is that of its products.
StepGraph build_step_graph(TrainingModule module, const StepOptions& options, const Device& device);

}  // namespace cntk
