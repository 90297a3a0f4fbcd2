#include "reports.h"

#include <fmt/base.h>

#include <algorithm>

#include "base/output.h"
#include "base/process.h"
#include "json_text.h"

namespace cntk::scoring {
namespace {

double peak_megabytes() { return static_cast<double>(peak_resident_bytes()) / (1 << 20); }

}  // namespace

ProgressBar::ProgressBar(bool results_go_to_standard_output)
    : shows_(is_terminal(stderr) && !(results_go_to_standard_output && is_terminal(stdout))) {}

ProgressBar::~ProgressBar() {
  if (shows_ && sequences_ > 0) std::fputs("\r\x1b[K", stderr);
}

void ProgressBar::advance(size_t sequences, double share_done) {
  constexpr int kWidth = 30;
  constexpr double kInterval = 0.1;
  sequences_ += sequences;
  const double now = clock_.seconds();
  if (!shows_ || now < next_drawing_) return;
  next_drawing_ = now + kInterval;
  share_done = std::min(share_done, 1.0);
  const std::string bar =
      share_done < 0 ? ""
                     : cntk::format("[{:<{}}] {:3.0f}%  ", std::string(static_cast<size_t>(share_done * kWidth), '#'),
                                    kWidth, share_done * 100);
  fmt::print(stderr, "\r{}{} scored, {:.0f} a second\x1b[K", bar, sequences_, static_cast<double>(sequences_) / now);
}

void print_profile(const std::vector<eval::NodeTime>& times) {
  double total = 0;
  for (const eval::NodeTime& time : times) total += time.seconds;
  fmt::print(stderr, "{:>10} {:>6} {:>7}  {:<20} {}\n", "total ms", "share", "calls", "operation", "node");
  for (const eval::NodeTime& time : times) {
    fmt::print(stderr, "{:10.3f} {:5.1f}% {:7}  {:<20} {}\n", time.seconds * 1000, time.seconds / total * 100,
               time.calls, time.operation, time.node);
  }
}

void print_benchmark(eval::Session& session, const eval::Model& model, double load_seconds, double duration) {
  constexpr size_t kFewestCalls = 5;
  constexpr size_t kMostCalls = 1 << 17;
  const auto time_call = [&] {
    const Stopwatch clock;
    session.run();
    return clock.milliseconds();
  };
  const double first = time_call();
  for (const Stopwatch warm_up; warm_up.seconds() < duration / 5;) session.run();
  std::vector<double> times;
  for (const Stopwatch clock; times.size() < kFewestCalls || (clock.seconds() < duration && times.size() < kMostCalls);)
    times.push_back(time_call());
  std::ranges::sort(times);

  write_standard_output(cntk::format(
      R"({{"load_ms": {:.3f}, "first_ms": {:.3f}, "median_ms": {:.5f}, "p99_ms": {:.5f}, "peak_mb": {:.1f}, "device": {}, "calls": {}}})"
      "\n",
      load_seconds * 1000, first, times[times.size() / 2], times[times.size() * 99 / 100], peak_megabytes(),
      json_string(model.device()), times.size()));
}

}  // namespace cntk::scoring
