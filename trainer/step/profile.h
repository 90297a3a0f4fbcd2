#pragma once

#include "step/step.h"

namespace cntk {

/// The lines of a table of the time that each node takes, slowest first.
std::vector<std::string> profile_table(const std::vector<TimedKernel>& kernels, int64_t minibatches);
/// For chrome://tracing or Perfetto.
std::string chrome_trace(const std::vector<TimedKernel>& kernels);

}  // namespace cntk
