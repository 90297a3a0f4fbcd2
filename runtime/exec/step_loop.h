#pragma once

#include "exec/executor.h"

namespace cntk {

/// Runs a StepLoop by running its body once a step. The launch refers to `body` and `stream`.
Launch step_loop_launch(const Call& call, Executor& body, Stream& stream);

}  // namespace cntk
