#pragma once

#include "formats/cntk/network.h"
#include "step/step.h"

namespace cntk {

/// Copy parameters and running statistics into, or out of, the network that a step's module was made from. Storing
/// throws NotFinite, and changes nothing, if an update has spoilt one.
void store_parameters(TrainStep& step, Network& network);
void load_parameters(TrainStep& step, const Network& network);

}  // namespace cntk
