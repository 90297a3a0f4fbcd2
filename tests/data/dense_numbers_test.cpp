#include "data/formats/dense_numbers.h"

#include <gtest/gtest.h>

#include <charconv>
#include <cmath>
#include <random>
#include <utility>

namespace cntk::data {
namespace {

/// Joins the words with any blanks, and returns how many were left to the caller.
template <class T>
size_t expect_exact(const std::vector<std::string>& words) {
  const auto standard = [](std::string_view text) {
    T value = -7;
    std::from_chars(text.data(), text.data() + text.size(), value);
    return value;
  };
  std::string text;
  for (const std::string& word : words) text += std::string(1 + text.size() % 3, " \t"[text.size() % 2]) + word;
  size_t others = 0;
  std::vector<T> found;
  read_dense_numbers<T>(text, found, [&](const char* word) {
    ++others;
    return standard({word, std::as_const(text).data() + text.size()});
  });
  EXPECT_EQ(found.size(), words.size());
  for (size_t i = 0; i < std::min(found.size(), words.size()); ++i) {
    const T expected = standard(words[i]);
    EXPECT_TRUE(found[i] == expected && std::signbit(found[i]) == std::signbit(expected)) << words[i];
  }
  return others;
}

TEST(DenseNumbers, RoundAsTheStandardLibraryDoes) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): the same every time
  std::vector<std::string> words{"-0", "0", "999999999999999"};
  for (int i = 0; i < 100000; ++i) {
    std::string& word = words.emplace_back(std::to_string(random()).substr(0, 1 + random() % 14));
    word.insert(random() % (word.size() + 1), random() % 4 == 0 ? "" : ".");
    word.insert(0, random() % 2, '-');
  }
  EXPECT_LT(expect_exact<float>(words), 3000U);
  EXPECT_EQ(expect_exact<double>(words), 0U);
}

TEST(DenseNumbers, LeaveEveryOtherWordToTheCaller) {
  const std::vector<std::string> words{"-",   ".",  "-.",  "+1",    "1e5", "1,5",      "--1",
                                       "1-2", "3:", "inf", "1.2.3", "1/2", "16777217", "1234567890123456"};
  EXPECT_EQ(expect_exact<float>(words), words.size());
}

TEST(DenseNumbers, TakeWordsAndLinesOfAnyLength) {
  EXPECT_EQ(expect_exact<float>({"1", "0." + std::string(5000, '3'), "2", "0." + std::string(3000, '7')}), 2U);
  for (size_t count = 0; count < 700; ++count) EXPECT_EQ(expect_exact<float>(std::vector<std::string>(count, "7")), 0U);
}

}  // namespace
}  // namespace cntk::data
