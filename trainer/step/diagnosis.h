#pragma once

#include "step/step_graph.h"

namespace cntk {

/// Runs the forward pass again on the inputs at `addresses`, and describes the first node that is not finite, if any.
std::string first_not_finite(const StepGraph& step, std::span<const void* const> addresses, Sizes sizes,
                             const Device& device, Stream& stream);

}  // namespace cntk
