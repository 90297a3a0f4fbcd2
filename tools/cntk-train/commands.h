#pragma once

#include "config/config.h"
#include "loop/log.h"

namespace cntk::loop {

/// Runs, or only checks, each command that the config's `command` lists.
void run_commands(const Config& config, bool only_checks, Log& log);

}  // namespace cntk::loop
