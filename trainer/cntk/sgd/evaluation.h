#pragma once

#include "sgd/fed_step.h"
#include "sgd/profiler.h"

namespace cntk::sgd {

/// Adds up the criteria over the first `samples` of the data, or over all of it if that is 0, and logs the results.
/// Each rank takes a share.
Totals evaluate(FedStep& step, const Criteria& criteria, int64_t minibatch_size, int64_t samples,
                const LogInterval& interval, Log& log, Profiler* profiler = nullptr);

}  // namespace cntk::sgd
