#include "training/profile.h"

#include "base/output.h"
#include "step/profile.h"

namespace cntk::functions {

void Profile::add_minibatch(const std::vector<TimedKernel>& kernels) {
  ++minibatches_;
  for (const TimedKernel& kernel : kernels) {
    seconds_[{kernel.label, kernel.operation}] += kernel.seconds;
    if (trace_.size() == room_) continue;
    const double start = trace_.empty() ? 0 : trace_.back().start + trace_.back().seconds;
    trace_.emplace_back(kernel).start = start;
  }
}

std::string Profile::table() const {
  if (minibatches_ == 0) return "No minibatch has been timed.\n";
  std::vector<TimedKernel> sums;
  sums.reserve(seconds_.size());
  for (const auto& [node, seconds] : seconds_) sums.push_back({node.first, node.second, 0, seconds});
  std::string text;
  for (const std::string& line : profile_table(sums, minibatches_)) text += line + '\n';
  return text;
}

void Profile::write(const std::string& folder) const {
  write_file(folder + "/summary.txt", table());
  write_file(folder + "/trace.json", chrome_trace(trace_));
}

}  // namespace cntk::functions
