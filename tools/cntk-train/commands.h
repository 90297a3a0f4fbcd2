#pragma once

#include "config/config.h"
#include "sgd/log.h"

namespace cntk::sgd {

/// Runs, or only checks, each command that the config's `command` lists.
void run_commands(const Config& config, bool only_checks, Log& log);

}  // namespace cntk::sgd
