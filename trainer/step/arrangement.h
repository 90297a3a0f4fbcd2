#pragma once

#include "step/training_module.h"

namespace cntk {

/// Keeps each parameter that the graph only reads transposed, such as the weights of a convolution, in that order. That
/// spares a step two copies of it. One that only another program on the device changes is kept as that program has it,
/// so that the two share it. Run after simplify_for_gradient().
void arrange_parameters(TrainingModule& module, const Device& device);

}  // namespace cntk
