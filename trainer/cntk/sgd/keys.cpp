#include "sgd/keys.h"

#include <cmath>

#include "base/error.h"

namespace cntk::sgd {
namespace {

double checked(const Setting& setting, double value, const Range& range) {
  if (value < range.least || value > range.most) setting.reject(format("expected {}", range.description));
  return value;
}

}  // namespace

constexpr Range Range::kAny{-kInfinity, kInfinity};
constexpr Range Range::kNotNegative{0, kInfinity};
constexpr Range Range::kPositive{std::numeric_limits<double>::min(), kInfinity, "a number above 0"};
constexpr Range Range::kFraction{0, 1 - std::numeric_limits<double>::epsilon(), "at least 0 and less than 1"};

double Keys::number(std::string_view key, double absent, const Range& range) const {
  const auto given = section.find(key);
  return given ? checked(*given, given->number(), range) : absent;
}

int64_t Keys::integer(std::string_view key, int64_t absent, int64_t least) const {
  const auto given = section.find(key);
  return given ? given->integer_from(least) : absent;
}

Schedule<double> Keys::numbers(std::string_view key, const Range& range) const {
  const auto given = section.find(key);
  if (!given) return {};
  Schedule<double> schedule{given->numbers()};
  for (const double value : schedule.values) checked(*given, value, range);
  return schedule;
}

Schedule<int64_t> Keys::sizes(std::string_view key, const Schedule<int64_t>& absent) const {
  const auto given = section.find(key);
  if (!given) return absent;
  Schedule<int64_t> schedule{given->integers()};
  if (std::ranges::min(schedule.values) < 1) given->reject("expected whole numbers of at least 1");
  return schedule;
}

std::string_view Keys::one_of(std::initializer_list<std::string_view> keys) const {
  std::string_view found;
  for (const std::string_view key : keys) {
    if (!section.has(key)) continue;
    if (!found.empty())
      section.at(key).reject(format("{} is given too, at {}; keep one", found, section.at(found).place().name()));
    found = key;
  }
  return found;
}

void Keys::need(bool condition, std::initializer_list<std::string_view> keys, std::string_view reason) const {
  for (const std::string_view key : keys) {
    if (const auto given = section.find(key); given && !condition)
      log_->warn(given->describe(format("has no effect {}", reason)));
  }
}

}  // namespace cntk::sgd
