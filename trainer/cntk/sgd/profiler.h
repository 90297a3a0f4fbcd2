#pragma once

#include "config/config.h"
#include "sgd/log.h"
#include "step/step.h"

namespace cntk::sgd {

/// The lines of a table of the time that each node takes, slowest first.
std::vector<std::string> profile_table(const std::vector<TimedKernel>& kernels, int64_t minibatches);
/// For chrome://tracing or Perfetto.
std::string chrome_trace(const std::vector<TimedKernel>& kernels);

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
