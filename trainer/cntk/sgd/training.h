#pragma once

#include "sgd/machine.h"
#include "sgd/training_job.h"

namespace cntk::sgd {

/// Trains until the job's last epoch: afresh, or from the point that the network was loaded from. On SIGINT or SIGTERM
/// it saves a checkpoint, and throws Interrupted.
void run_training(TrainingJob& job, const Network& network, const std::optional<RunFiles::Point>& point,
                  Machine& machine, Log& log);

}  // namespace cntk::sgd
