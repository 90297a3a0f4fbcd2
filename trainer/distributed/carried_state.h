// Under truncation each rank has sequences of its own, and so its own recurrent state between minibatches.
#pragma once

#include "step/step.h"

namespace cntk::distributed {

/// The carried part of each rank's `state`. Needs all processes.
std::vector<TrainStep::State> gather_carried(const TrainStep::State& state);

/// Gives `state` the carried rows of all ranks, so that any rank can go on with any sequence. `rows` has the row of
/// each lane, and lane i is that of rank i modulo their number; it becomes the row among all. Needs all processes.
void merge_carried(TrainStep::State& state, Ints& rows);

}  // namespace cntk::distributed
