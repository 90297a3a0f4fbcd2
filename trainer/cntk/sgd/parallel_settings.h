#pragma once

#include "distributed/settings.h"
#include "sgd/keys.h"

namespace cntk::sgd {

/// Joins the other processes, if a launcher has started this one and the config's parallelTrain is on. From then on
/// only the leader logs. Call it before anything is written.
void join_ranks(const Config& config, Log& log);

/// The ParallelTrain section of an SGD section. Its keys are checked even where the process is alone.
distributed::Settings read_parallel_settings(const Config& command, const Keys& sgd, Log& log);

}  // namespace cntk::sgd
