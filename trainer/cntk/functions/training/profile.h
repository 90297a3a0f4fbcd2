#pragma once

#include "step/step.h"

namespace cntk::functions {

/// The times of kernels over many minibatches.
class Profile {
 public:
  /// The trace ends when it takes about so many bytes. The table goes on.
  explicit Profile(size_t trace_bytes = 0) : room_(trace_bytes / sizeof(TimedKernel)) {}

  void add_minibatch(const std::vector<TimedKernel>& kernels);

  /// The time for each node, slowest first.
  std::string table() const;
  /// Writes summary.txt, which has the table, and trace.json for chrome://tracing or Perfetto.
  void write(const std::string& folder) const;

 private:
  size_t room_;
  int64_t minibatches_ = 0;
  std::map<std::pair<std::string, std::string>, double> seconds_;  // by label and operation
  std::vector<TimedKernel> trace_;
};

}  // namespace cntk::functions
