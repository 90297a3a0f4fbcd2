#pragma once

#include "exec/device.h"

namespace cntk {

class ThreadPool;

/// Runs a node that has no decomposition on the host, with its operation's own code, for any type. Without a pool, on
/// the calling thread.
Launch plain_launch(const Call& call, ThreadPool* pool);

}  // namespace cntk
