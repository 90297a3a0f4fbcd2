#include "data/loader/packer.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "data/loader/prefetcher.h"
#include "data/loader/randomizer.h"

namespace cntk::loader {
namespace {

constexpr int64_t kChunks = 5;
constexpr int64_t kSequencesInChunk = 7;

/// Sequence n has 1 + n % 6 frames, and its frame t holds 100 n + t.
class CountingChunk final : public Chunk {
 public:
  explicit CountingChunk(size_t index) : first_(static_cast<int64_t>(index) * kSequencesInChunk) {}

  size_t size() const override { return kSequencesInChunk; }
  std::string key(size_t sequence) const override { return std::to_string(first_ + sequence); }
  int64_t length(size_t sequence, size_t /*stream*/) const override { return 1 + (first_ + sequence) % 6; }
  void copy(const Piece& piece, size_t /*stream*/, data::StreamData& to) const override {
    const auto& [sequence, begin, end, seed] = piece;
    for (int64_t frame = begin; frame < end; ++frame) to.add(static_cast<double>(100 * (first_ + sequence) + frame));
    to.sequence_starts.push_back(to.rows() + end - begin);
  }

 private:
  int64_t first_;
};

class Counting final : public Deserializer {
 public:
  Counting() : Deserializer("counting", {{.names = {"x"}, .sample = {1}}}) {}
  bool decodes_late() const override { return true; }
  size_t chunk_count() const override { return kChunks; }
  std::shared_ptr<const Chunk> read(size_t chunk) override { return std::make_shared<CountingChunk>(chunk); }
};

Randomizer shuffled() { return {std::make_unique<Counting>(), {.window = 2, .repeats = true, .threads = 3}}; }

std::vector<Minibatch> read_all(const Cursor& from, const Stretch& stretch) {
  Randomizer order = shuffled();
  Prefetcher minibatches({order, from, stretch});
  std::vector<Minibatch> all;
  while (Minibatch* minibatch = minibatches.next()) all.push_back(std::move(*minibatch));
  return all;
}

const std::vector<float>& values_of(const Minibatch& minibatch) {
  return std::get<0>(minibatch.batch.streams[0].values);
}

/// The parameter is the truncation.
class Packing : public testing::TestWithParam<int64_t> {
 protected:
  static Stretch two_sweeps() { return {.minibatch_size = 12, .end_sweep = 2, .truncation = GetParam()}; }
};

TEST_P(Packing, EachFrameComesOnceInASweep) {
  std::map<float, int> counts;
  for (const Minibatch& minibatch : read_all({}, two_sweeps())) {
    EXPECT_LE(minibatch.samples, 12);
    for (const float value : values_of(minibatch)) ++counts[value];
  }
  EXPECT_EQ(counts.size(), 120);
  for (const auto& [value, count] : counts) EXPECT_EQ(count, 2) << value;
}

TEST_P(Packing, AnyCursorGivesWhatFollowedIt) {
  const std::vector<Minibatch> all = read_all({}, two_sweeps());
  for (size_t i = 0; i < all.size(); ++i) {
    const std::vector<Minibatch> rest = read_all(all[i].after, two_sweeps());
    ASSERT_EQ(rest.size(), all.size() - i - 1);
    for (size_t j = 0; j < rest.size(); ++j) {
      EXPECT_EQ(values_of(rest[j]), values_of(all[i + 1 + j]));
      EXPECT_EQ(rest[j].continues, all[i + 1 + j].continues);
    }
  }
}

TEST_P(Packing, ShardsShareEachMinibatch) {
  const std::vector<Minibatch> whole = read_all({}, two_sweeps());
  std::vector<std::vector<float>> joined(whole.size());
  for (int64_t rank = 0; rank < 5; ++rank) {
    Stretch stretch = two_sweeps();
    stretch.shard = {rank, 5};
    const std::vector<Minibatch> own = read_all({}, stretch);
    ASSERT_EQ(own.size(), whole.size());
    for (size_t i = 0; i < own.size(); ++i) {
      EXPECT_EQ(own[i].after.next, whole[i].after.next);
      std::ranges::copy(values_of(own[i]), std::back_inserter(joined[i]));
    }
  }
  for (size_t i = 0; i < whole.size(); ++i) EXPECT_TRUE(std::ranges::is_permutation(joined[i], values_of(whole[i])));
}

INSTANTIATE_TEST_SUITE_P(WholeAndTruncated, Packing, testing::Values(0, 3));

TEST(Packer, APieceNamesTheOneThatItContinues) {
  const std::vector<Minibatch> all = read_all({}, {.minibatch_size = 8, .end_sweep = 1, .truncation = 2});
  for (size_t i = 0; i < all.size(); ++i) {
    for (size_t piece = 0; piece < all[i].batch.size(); ++piece) {
      const auto first = static_cast<int64_t>(values_of(all[i])[all[i].batch.streams[0].sequence_starts[piece]]);
      const int64_t source = all[i].continues[piece];
      ASSERT_EQ(source < 0, first % 100 == 0);
      if (source < 0) continue;
      EXPECT_EQ(values_of(all[i - 1])[all[i - 1].batch.streams[0].sequence_starts[source + 1] - 1], first - 1);
    }
  }
}

TEST(Packer, AMinibatchMaySpanSweeps) {
  const std::vector<Minibatch> all = read_all({}, {.minibatch_size = 1000, .end_sweep = 3, .spans_sweeps = true});
  ASSERT_EQ(all.size(), 1);
  EXPECT_EQ(all[0].samples, 3 * 120);
}

TEST(Packer, SkippingEndsWhereReadingDoes) {
  for (const int64_t samples : {1, 119, 120, 121, 240, 1000}) {
    Randomizer order = shuffled();
    const Stretch stretch = Stretch::first(samples, 10);
    EXPECT_EQ(Packer(order, {}, stretch).skip(), read_all({}, stretch).back().after) << samples;
  }
}

}  // namespace
}  // namespace cntk::loader
