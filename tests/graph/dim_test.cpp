#include "graph/dim.h"

#include "ops/elementwise.h"
#include "ops/leaves.h"
#include "support/checks.h"

namespace cntk::test {
namespace {

TEST(Dim, EqualPolynomialsCompareEqual) {
  const Dim a = Dim::symbol("a");
  const Dim b = Dim::symbol("b");
  EXPECT_EQ((a + 1) * (b + 2), a * b + a * 2 + b + 2);
  EXPECT_EQ(floor_div(a * b * 6, b * 3), a * 2);
  EXPECT_TRUE(may_equal(a, b));
  EXPECT_FALSE(may_equal(a + 1, a));
}

TEST(Dim, SimplifyingNeverChangesAValue) {
  const Dim n = Dim::symbol("n");
  const Dim twice_pooled = floor_div(floor_div(n + 1, 2) - 3, 2) + 1;
  const Dim clipped = max(min(n, 7) - 2, 0);
  for (int64_t value = 0; value < 40; ++value) {
    Sizes sizes;
    sizes.set("n", value);
    EXPECT_EQ(twice_pooled.evaluate(sizes), ((value + 1) / 2 + 1) / 2 - 1);
    EXPECT_EQ(clipped.evaluate(sizes), std::clamp<int64_t>(value - 2, 0, 5));
  }
}

TEST(Dim, OverflowIsAnError) { EXPECT_ANY_THROW(Dim(INT64_MAX) * 4); }

TEST(Graph, ADeepChainIsSortedAndReleasedWithoutRecursion) {
  Value chain = input({DType::f32, {1}});
  for (int i = 0; i < 200000; ++i) chain = -chain;
  EXPECT_EQ(sorted_nodes({chain}).size(), 200001);
}

}  // namespace
}  // namespace cntk::test
