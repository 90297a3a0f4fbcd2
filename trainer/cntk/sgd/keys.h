#pragma once

#include <limits>

#include "config/config.h"
#include "sgd/log.h"
#include "sgd/schedule.h"

namespace cntk::sgd {

/// The numbers that a key may have.
struct Range {
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  double least = 0;
  double most = std::numeric_limits<double>::max();
  std::string_view description = "a number of at least 0";

  static const Range kAny, kNotNegative, kPositive, kFraction;
};

/// Reads a section's keys, with their ranges checked.
class Keys {
 public:
  Keys(Config config, Log& log) : section(std::move(config)), log_(&log) {}

  double number(std::string_view key, double absent, const Range& range = {}) const;
  int64_t integer(std::string_view key, int64_t absent, int64_t least = 0) const;
  /// Empty if the key is absent.
  Schedule<double> numbers(std::string_view key, const Range& range = {}) const;
  /// Of positive integers.
  Schedule<int64_t> sizes(std::string_view key, const Schedule<int64_t>& absent) const;

  /// Which of some keys that exclude each other is given; empty if none is.
  std::string_view one_of(std::initializer_list<std::string_view> keys) const;
  /// Unless `condition` holds, warns of each of the keys that is given: it "has no effect `reason`".
  void need(bool condition, std::initializer_list<std::string_view> keys, std::string_view reason) const;

  Config section;

 private:
  Log* log_;
};

}  // namespace cntk::sgd
