#include "error_count.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "cntk/eval.hpp"

namespace cntk::scoring {

void ErrorCount::add(const data::StreamData& labels, const Output& scores) {
  const int64_t width = element_count(labels.sample);
  for (size_t i = 0; i + 1 < labels.sequence_starts.size(); ++i) {
    const int64_t count =
        scores.starts.empty() ? scores.values.size() / width : scores.starts[i + 1] - scores.starts[i];
    if (count != labels.length(i))
      throw eval::Error(CNTK_STATUS_INVALID, format("there are {} labels for {} results", labels.length(i), count));
  }
  int64_t marks = 0;
  for (int64_t i = 0; i < labels.value_count(); ++i) {
    marks += labels.value_at(i) != 0 ? 1 : 0;
    if (std::isnan(labels.value_at(i))) throw eval::Error(CNTK_STATUS_INVALID, "the label is NaN");
  }
  if (marks > labels.rows() && width > 1 && width != std::ranges::max(labels.sample))
    throw eval::Error(CNTK_STATUS_INVALID,
                      format("--labels takes one class for each sample, not a map of {}", to_string(labels.sample)));
  std::vector<double> row(width);
  for (int64_t r = 0; r < labels.rows(); ++r, ++samples_) {
    convert(scores.values.data<std::byte>() + r * width * size_of(scores.values.dtype()), scores.values.dtype(), 1,
            row.data(), DType::f64, 1, width);
    if (width == 1) {
      const bool is_absent = labels.is_sparse() && labels.row_starts[r] == labels.row_starts[r + 1];
      add_single(row[0], is_absent ? 0 : labels.value_at(labels.is_sparse() ? labels.row_starts[r] : r));
    } else if (std::ranges::any_of(row, [](double score) { return std::isnan(score); }) ||
               std::ranges::max_element(row) - row.begin() != labels.best_of(r)) {
      ++errors_;
    }
  }
}

void ErrorCount::add_single(double score, double label) {
  constexpr double kEven = 0.5;
  constexpr double kRounding = 1e-3;
  const auto is_wrong = [&](double threshold) { return std::isnan(score) || (score > threshold) != (label > kEven); };
  errors_ += is_wrong(threshold_.value_or(kEven)) ? 1 : 0;
  errors_as_logits_ += is_wrong(0) ? 1 : 0;
  has_logits_ |= !threshold_ && std::abs(score - kEven) > kEven + kRounding;
}

void ErrorCount::print() const {
  if (samples_ == 0) return;
  if (has_logits_)
    fmt::print(stderr, "note: the scores are not probabilities, so one above 0 is class 1; --threshold sets another\n");
  const int64_t errors = has_logits_ ? errors_as_logits_ : errors_;
  fmt::print(stderr, "errors: {} of {} ({:.3f}%)\n", errors, samples_,
             100 * static_cast<double>(errors) / static_cast<double>(samples_));
}

}  // namespace cntk::scoring
