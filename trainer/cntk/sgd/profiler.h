#pragma once

#include "config/config.h"
#include "sgd/log.h"
#include "step/step.h"

namespace cntk::sgd {

/// With profilerEnabled, times each node over some minibatches, and gives a table and a Chrome trace.
class Profiler {
 public:
  explicit Profiler(const Config& command);

  /// Call it after each minibatch.
  void count(TrainStep& step, Log& log);
  /// Reports on what has been timed, if that has not been done.
  void finish(TrainStep& step, Log& log);

 private:
  bool is_on_;
  std::string trace_path_;
  int64_t wanted_;
  int64_t minibatches_ = 0;
};

}  // namespace cntk::sgd
