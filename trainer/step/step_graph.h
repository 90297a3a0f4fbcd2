#pragma once

#include "step/step.h"

namespace cntk {

/// A module with the gradients and updates of a step added. Its `continues` holds StepData's.
struct StepGraph : TrainingModule {
  /// An output of float64. It begins with 0 if the step has failed, and goes on with each criterion's sum over the
  /// minibatch. With an exchange, each one's samples on all processes follow.
  int report = -1;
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
