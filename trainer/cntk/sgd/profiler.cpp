#include "sgd/profiler.h"

#include "base/error.h"
#include "base/output.h"
#include "distributed/world.h"
#include "step/profile.h"

namespace cntk::sgd {
namespace {

/// The first minibatch also prepares kernels.
constexpr int64_t kUntimed = 1;

}  // namespace

Profiler::Profiler(const Config& command)
    : is_on_(command.flag("profilerEnabled", false) && distributed::world().leads()) {
  constexpr int64_t kUsualMinibatches = 100;
  const auto folder = command.find("profilerDirectory");
  const auto count = command.find("numMBsToProfile");
  trace_path_ = cntk::format("{}/{}.trace.json", folder ? folder->path() : "profiler", command.name());
  wanted_ = count ? count->integer_from(1) : kUsualMinibatches;
}

void Profiler::count(TrainStep& step, Log& log) {
  if (!is_on_) return;
  if (++minibatches_ == kUntimed) step.set_profiling(true);
  if (minibatches_ == kUntimed + wanted_) finish(step, log);
}

void Profiler::finish(TrainStep& step, Log& log) {
  if (!std::exchange(is_on_, false)) return;
  step.set_profiling(false);
  if (minibatches_ <= kUntimed)
    return log.warn("the profiler needs two minibatches, because it does not time the first");
  const std::vector<TimedKernel> kernels = step.take_profile();
  for (const std::string& line : profile_table(kernels, minibatches_ - kUntimed)) log.line(line);
  write_file(trace_path_, chrome_trace(kernels));
  log.line("The trace, for chrome://tracing or Perfetto, is in " + trace_path_);
}

}  // namespace cntk::sgd
