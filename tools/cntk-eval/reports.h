#pragma once

#include "base/stopwatch.h"
#include "scorer.h"

namespace cntk::scoring {

/// A line on standard error, if that is a terminal which the results do not go to. It is wiped at the end.
class ProgressBar {
 public:
  explicit ProgressBar(bool results_go_to_standard_output);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void advance(size_t sequences, double share_done);

 private:
  bool shows_;
  Stopwatch clock_;
  double next_drawing_ = 0;
  size_t sequences_ = 0;
};

void print_profile(const std::vector<eval::NodeTime>& times);

/// Repeats the call for which the session has been fed, and prints one JSON object.
void print_benchmark(eval::Session& session, const eval::Model& model, double load_seconds, double duration);

}  // namespace cntk::scoring
