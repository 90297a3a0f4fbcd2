#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace cntk::functions {

/// A number that changes as training goes on, such as a rate.
class Schedule {
 public:
  /// For an epoch's size: each is a sweep of the data.
  static constexpr int64_t kSweep = 0;

  // NOLINTNEXTLINE(google-explicit-constructor): a number is a schedule
  Schedule(double value = 0, int64_t meant_for = 0) : Schedule({{1, value}}, kSweep, meant_for) {}
  /// Each value holds for so many epochs, and the last for ever.
  Schedule(const std::vector<std::pair<int64_t, double>>& stages, int64_t epoch_size, int64_t meant_for);

  /// After so many samples, or sweeps.
  double at(int64_t count) const;
  bool counts_sweeps() const { return counts_sweeps_; }
  bool is_always(double value) const;
  /// Every value that it takes.
  const std::vector<double>& values() const { return values_; }

  /// As if it began after so many.
  Schedule delayed(int64_t count) const;
  /// The momentum for each sample, if these values are time constants.
  Schedule as_momentum() const;

  /// For checkpoints.
  std::vector<double> numbers() const;
  static Schedule from_numbers(const std::vector<double>& numbers);

  /// The size of the minibatch that the values are meant for; 0 if they hold for any as they stand.
  int64_t minibatch_size = 0;

 private:
  bool counts_sweeps_;
  std::vector<int64_t> ends_;
  std::vector<double> values_;
};

}  // namespace cntk::functions
