#include "training/schedule.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "learners/learner.h"

namespace cntk::functions {
namespace {

/// Beyond any run, and exact as a double.
constexpr double kLatest = 1LL << 60;

int64_t capped(double count) { return static_cast<int64_t>(std::clamp(count, 0.0, kLatest)); }

}  // namespace

Schedule::Schedule(const std::vector<std::pair<int64_t, double>>& stages, int64_t epoch_size, int64_t meant_for)
    : minibatch_size(meant_for), counts_sweeps_(epoch_size == kSweep) {
  if (stages.empty()) fail("a schedule needs at least one value");
  if (epoch_size < 0 || meant_for < 0) fail("a schedule's epoch size and minibatch size can't be negative");
  double end = 0;
  for (const auto& [epochs, value] : stages) {
    if (epochs < 1 && values_.size() + 1 < stages.size())
      fail("a value of a schedule must hold for at least one epoch, not {}", epochs);
    if (std::isnan(value)) fail("a value of the schedule is NaN");
    end += static_cast<double>(std::max<int64_t>(epochs, 1)) * static_cast<double>(std::max<int64_t>(epoch_size, 1));
    ends_.push_back(capped(end));
    values_.push_back(value);
  }
}

double Schedule::at(int64_t count) const {
  return values_[std::upper_bound(ends_.begin(), ends_.end() - 1, count) - ends_.begin()];
}

bool Schedule::is_always(double value) const { return std::ranges::count(values_, value) == std::ssize(values_); }

Schedule Schedule::delayed(int64_t count) const {
  Schedule later = *this;
  for (int64_t& end : later.ends_) end += count;
  return later;
}

Schedule Schedule::as_momentum() const {
  Schedule momentum = *this;
  momentum.minibatch_size = 1;
  for (double& value : momentum.values_) {
    if (value < 0) fail("a time constant can't be negative, but one is {}", value);
    value = momentum_from_time_constant(value).value;
  }
  return momentum;
}

std::vector<double> Schedule::numbers() const {
  std::vector<double> all{static_cast<double>(minibatch_size), counts_sweeps_ ? 1.0 : 0.0};
  for (size_t i = 0; i < ends_.size(); ++i) all.insert(all.end(), {static_cast<double>(ends_[i]), values_[i]});
  return all;
}

Schedule Schedule::from_numbers(const std::vector<double>& numbers) {
  if (numbers.size() < 4 || numbers.size() % 2 != 0) fail("the saved schedule is damaged");
  Schedule schedule(numbers[3], capped(numbers[0]));
  schedule.counts_sweeps_ = numbers[1] != 0;
  schedule.ends_ = {capped(numbers[2])};
  for (size_t i = 4; i < numbers.size(); i += 2) {
    schedule.ends_.push_back(capped(numbers[i]));
    schedule.values_.push_back(numbers[i + 1]);
  }
  return schedule;
}

}  // namespace cntk::functions
