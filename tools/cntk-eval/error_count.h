#pragma once

#include <optional>

#include "data/formats/reader.h"
#include "scores.h"

namespace cntk::scoring {

/// Counts the samples whose best class is not their label. One with a score of NaN has no best class.
class ErrorCount {
 public:
  /// A single score above the threshold means class 1. Without one, the scores are probabilities if all of them lie
  /// from 0 to 1, and otherwise logits.
  explicit ErrorCount(std::optional<double> threshold) : threshold_(threshold) {}

  void add(const data::StreamData& labels, const Output& scores);
  /// To standard error, if there have been any labels.
  void print() const;

 private:
  void add_single(double score, double label);

  std::optional<double> threshold_;
  int64_t samples_ = 0;
  int64_t errors_ = 0;
  int64_t errors_as_logits_ = 0;
  bool has_logits_ = false;
};

}  // namespace cntk::scoring
