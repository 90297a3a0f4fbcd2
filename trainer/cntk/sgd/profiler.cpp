#include "sgd/profiler.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/output.h"
#include "distributed/world.h"

namespace cntk::sgd {
namespace {

/// The first minibatch also prepares kernels.
constexpr int64_t kUntimed = 1;
constexpr double kMicroseconds = 1e6;

}  // namespace

std::vector<std::string> profile_table(const std::vector<TimedKernel>& kernels, int64_t minibatches) {
  std::map<std::pair<std::string, std::string>, double> by_node;
  double total = 0;
  for (const TimedKernel& kernel : kernels) {
    by_node[{kernel.operation, kernel.label}] += kernel.seconds;
    total += kernel.seconds;
  }
  std::vector<std::pair<std::pair<std::string, std::string>, double>> rows(by_node.begin(), by_node.end());
  std::ranges::stable_sort(rows, std::greater{}, [](const auto& row) { return row.second; });

  const double scale = kMicroseconds / static_cast<double>(minibatches);
  std::vector lines{cntk::format("Time for each node after fusion, over {} minibatches:", minibatches),
                    cntk::format("{:>14} {:>7}  {:<24} node", "us/minibatch", "share", "operation")};
  for (const auto& [node, seconds] : rows)
    lines.push_back(
        cntk::format("{:14.1f} {:6.1f}%  {:<24} {}", seconds * scale, 100 * seconds / total, node.first, node.second));
  lines.push_back(cntk::format("{:14.1f} {:6.1f}%  total", total * scale, 100.0));
  return lines;
}

std::string chrome_trace(const std::vector<TimedKernel>& kernels) {
  nlohmann::json events = nlohmann::json::array();
  for (const TimedKernel& kernel : kernels) {
    events.push_back({{"name", kernel.label.empty() ? kernel.operation : kernel.label},
                      {"cat", kernel.operation},
                      {"ph", "X"},
                      {"ts", kernel.start * kMicroseconds},
                      {"dur", kernel.seconds * kMicroseconds},
                      {"pid", 0},
                      {"tid", 0}});
  }
  return nlohmann::json{{"traceEvents", events}}.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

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
