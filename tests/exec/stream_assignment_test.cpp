#include "exec/stream_assignment.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

namespace cntk::test {
namespace {

using Blocks = std::vector<std::span<const std::byte>>;

bool overlap(const Blocks& some, const Blocks& others) {
  return std::ranges::any_of(some, [&](const auto& a) {
    return std::ranges::any_of(others, [&](const auto& b) {
      return std::max(a.data(), b.data()) < std::min(a.data() + a.size(), b.data() + b.size());
    });
  });
}

bool must_be_in_order(const Footprint& a, const Footprint& b) {
  return a.stream == b.stream || overlap(a.written, b.written) || overlap(a.written, b.read) ||
         overlap(a.read, b.written);
}

TEST(StreamAssignment, AStepWaitsForAllThatItMustAndNoMore) {
  const std::array<std::byte, 400> memory{};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat
  const auto block = [&] { return std::span(memory).subspan(random() % 390, random() % 10); };
  std::vector<Footprint> steps(300);
  for (Footprint& step : steps) step = {static_cast<int>(random() % 5), {block(), block()}, {block()}};

  const std::vector<std::vector<size_t>> waits = find_waits(steps);
  std::vector<std::set<size_t>> before(steps.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    for (const size_t awaited : waits[i]) before[i].insert(before[awaited].begin(), before[awaited].end());
    for (const size_t awaited : waits[i]) {
      EXPECT_TRUE(must_be_in_order(steps[awaited], steps[i]));
      EXPECT_TRUE(before[i].insert(awaited).second) << i << " has already waited for " << awaited;
    }
    for (size_t earlier = 0; earlier < i; ++earlier)
      EXPECT_TRUE(before[i].contains(earlier) || !must_be_in_order(steps[earlier], steps[i])) << i << ", " << earlier;
  }
}

/// A chain of 40 steps, then `branches` steps that each read one of its links.
Program::Segment comb(int branches) {
  Program::Segment segment;
  for (int i = 0; i < 40; ++i) segment.steps.push_back({.slots = {i, i + 1}, .input_count = 1});
  for (int i = 0; i < branches; ++i) segment.steps.push_back({.slots = {i, 100 + i}, .input_count = 1});
  assign_streams(segment, 3);
  return segment;
}

TEST(StreamAssignment, TheLongestChainHasOneToItself) {
  const Program::Segment segment = comb(12);
  std::array<int, 3> counts{};
  for (size_t i = 0; i < segment.steps.size(); ++i) {
    EXPECT_EQ(segment.steps[i].stream == 0, i < 40) << i;
    ++counts.at(segment.steps[i].stream);
  }
  EXPECT_EQ(counts[1], counts[2]);
  EXPECT_TRUE(segment.is_multi_stream);
  EXPECT_FALSE(comb(2).is_multi_stream);
}

}  // namespace
}  // namespace cntk::test
