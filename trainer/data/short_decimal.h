#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <type_traits>

namespace cntk::data {

/// Reads a number such as -12.375, of at most 15 digits, and returns where it ends. Anything else gives null, and is
/// for fast_float. Nearly all data is of this form, which one exact division rounds correctly in under half the time.
template <class T>
const char* read_short_decimal(const char* next, const char* end, T& value) {
  static constexpr std::array kPowers{1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                      1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
  uint64_t whole = 0;
  const auto read_digits = [&] {
    const char* const first = next;
    for (; next != end && *next >= '0' && *next <= '9'; ++next) whole = whole * 10 + (*next - '0');
    return next - first;
  };
  // Signs are as good as random, so they take no branch.
  const int negative = next != end && *next == '-';
  next += negative;
  const int64_t leading = read_digits();
  int64_t decimals = 0;
  if (next != end && *next == '.') {
    ++next;
    decimals = read_digits();
  }
  if (leading == 0 || leading + decimals >= std::ssize(kPowers) || (next != end && *next != ' ' && *next != '\t'))
    return nullptr;
  const double exact = static_cast<double>(static_cast<int64_t>(whole)) / kPowers[decimals];
  // Rounding again to float could go the wrong way from halfway between two of them.
  constexpr uint64_t kHalfway = uint64_t{1} << 28U;
  if (std::is_same_v<T, float> && std::bit_cast<uint64_t>(exact) % (2 * kHalfway) == kHalfway) return nullptr;
  value = static_cast<T>(exact) * static_cast<T>(1 - 2 * negative);
  return next;
}

}  // namespace cntk::data
