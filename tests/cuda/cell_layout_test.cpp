// Needs no GPU.
#include "cuda/cell_layout.h"

#include "cuda/device.h"
#include "cuda/kernels.h"
#include "ops/recurrent.h"
#include "ops/scan.h"
#include "passes/passes.h"
#include "support/checks.h"

namespace cntk::test {
namespace {

using Aim = cuda::CellLayout::Aim;

/// Null if the LSTM does not become one kernel on this card.
NodePtr lstm_for(const cuda::Chip& chip, int64_t hidden) {
  Builder b;
  Graph graph = b.finish(recur(b.sequences({8}), {.cell = RecurrentLayer::Cell::lstm,
                                                  .input_weights = b.matrix(8, 4 * hidden),
                                                  .state_weights = b.matrix(hidden, 4 * hidden),
                                                  .input_bias = b.weights({4 * hidden}),
                                                  .state_bias = b.weights({4 * hidden})}))
                    .graph;
  optimize(graph, {[&](const Node& node) { return cuda::accepts(node, chip); }, DType::f32});
  const std::vector<NodePtr> nodes = sorted_nodes(graph.outputs);
  const auto found = std::ranges::find_if(nodes, [](const NodePtr& node) { return node->is(op::scan); });
  return found == nodes.end() ? nullptr : *found;
}

// The blocks wait for each other, so one that found no processor would hang the rest.
TEST(CellLayout, ASmallCardHoldsEveryBlockOrRunsTheRecurrenceStepByStep) {
  const cuda::Chip tiny{86, 2, 99 << 10};
  const NodePtr scan = lstm_for(tiny, 200);
  ASSERT_NE(scan, nullptr);
  const cuda::CellLayout layout(Cell::of(*scan), DType::f32, tiny, Aim::latency);
  EXPECT_EQ(layout.members(), tiny.processors);
  EXPECT_LE(layout.shared_bytes(), tiny.shared_bytes);
  EXPECT_EQ(lstm_for(tiny, 300), nullptr);
}

TEST(CellLayout, ATeamThatFillsTheCardTakesSixteenRowsAtOnce) {
  const cuda::Chip hopper;
  const NodePtr scan = lstm_for(hopper, 1100);
  ASSERT_NE(scan, nullptr);
  const cuda::CellLayout layout(Cell::of(*scan), DType::f16, hopper, Aim::throughput);
  EXPECT_TRUE(layout.fits(hopper));
  EXPECT_GT(2 * layout.members(), hopper.processors);
  EXPECT_TRUE(layout.is_on_chip());
  EXPECT_EQ(layout.stages[0].rows, 16);
}

}  // namespace
}  // namespace cntk::test
