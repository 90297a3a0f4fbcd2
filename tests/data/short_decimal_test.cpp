#include "data/short_decimal.h"

#include <gtest/gtest.h>

#include <charconv>
#include <cmath>
#include <random>

namespace cntk::data {
namespace {

/// Returns whether the text was taken.
template <class T>
bool expect_exact(const std::string& text) {
  const char* const end = text.data() + text.size();
  T found = 0;
  T expected = 0;
  if (read_short_decimal(text.data(), end, found) == nullptr) return false;
  std::from_chars(text.data(), end, expected);
  EXPECT_TRUE(found == expected && std::signbit(found) == std::signbit(expected)) << text;
  return true;
}

TEST(ShortDecimal, RoundsAsTheStandardLibraryDoes) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): the same every time
  int taken = 0;
  for (int i = 0; i < 100000; ++i) {
    std::string text = std::to_string(random()).substr(0, 1 + random() % 15);
    text.insert(1 + random() % text.size(), ".");
    text.insert(0, random() % 2, '-');
    taken += static_cast<int>(expect_exact<float>(text) && expect_exact<double>(text));
  }
  EXPECT_GT(taken, 95000);
  EXPECT_TRUE(expect_exact<float>("-0"));
}

TEST(ShortDecimal, LeavesEverythingElseAlone) {
  for (const char* text : {"", "-", ".5", "+1", "1e5", "1,5", "1.2.3", "nan", "1234567890123456", "16777217"})
    EXPECT_FALSE(expect_exact<float>(text)) << text;
}

}  // namespace
}  // namespace cntk::data
