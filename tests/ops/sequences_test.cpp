// The reference interpreter itself, against results worked out by hand.
#include "ops/sequences.h"
#include "ops/evaluate.h"
#include "ops/leaves.h"
#include "ops/shape_ops.h"
#include "support/checks.h"

namespace cntk::test {
namespace {

using Padding = SequenceWindow::Padding;

/// 1 2 3 4, and 5 6.
Sequences two_sequences() { return {constant(Tensor::of({1, 2, 3, 4, 5, 6})), {constant(Tensor::of({0, 4, 6})), 6}}; }

Ints numbers_of(const Value& value) { return evaluate(Graph{{}, {value}}, {}, {})[0].to_ints(); }

Ints taps_of(const SequenceWindow& window) {
  return numbers_of(sliding_windows(two_sequences(), window, "windows").frames);
}

TEST(Windows, NothingCrossesTheEdgeOfASequence) {
  EXPECT_EQ(taps_of({3, 1, 1, Padding::causal}), (Ints{0, 0, 1, 0, 1, 2, 1, 2, 3, 2, 3, 4, 0, 0, 5, 0, 5, 6}));
  EXPECT_EQ(taps_of({3, 2, 1, Padding::centered}), (Ints{0, 1, 2, 2, 3, 4, 0, 5, 6}));
  EXPECT_EQ(taps_of({2, 1, 2, Padding::none}), (Ints{1, 3, 2, 4}));
}

TEST(Sequences, EdgesAndBroadcasts) {
  const Sequences x = two_sequences();
  EXPECT_EQ(numbers_of(edge_frames(x, true)), (Ints{4, 6}));
  EXPECT_EQ(numbers_of(broadcast_to_frames(edge_frames(x, false), x.axis)), (Ints{1, 1, 1, 1, 5, 5}));
  EXPECT_EQ(numbers_of(gather(x.frames, unpack_index(x.axis, "longest"), 0, -1)), (Ints{1, 2, 3, 4, 5, 6, -1, -1}));
}

}  // namespace
}  // namespace cntk::test
