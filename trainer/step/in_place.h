#pragma once

#include "exec/program.h"
#include "step/report.h"
#include "step/step_graph.h"

namespace cntk {

/// Optimises and schedules a step so that its program leaves each variable's next value in the variable's own memory.
/// The positions of inputs and outputs are the graph's.
std::unique_ptr<Program> compile_in_place(const StepGraph& step, const Device& device, const StepOptions& options,
                                          const Report& report);

}  // namespace cntk
