#pragma once

#include "loop/machine.h"
#include "loop/training_job.h"

namespace cntk::loop {

/// Both train until the job's last epoch. On SIGINT or SIGTERM they save a checkpoint, and throw Interrupted.
void start_training(TrainingJob& job, const Network& network, Machine& machine, Log& log);
void resume_training(TrainingJob& job, const RunFiles::Point& point, Machine& machine, Log& log);

}  // namespace cntk::loop
