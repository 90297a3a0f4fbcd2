// Needs no GPU.
#include "cuda/compiler.h"
#include "cuda/device.h"
#include "cuda/kernels.h"
#include "passes/passes.h"
#include "support/cases.h"
#include "support/checks.h"

namespace cntk::test {
namespace {

TEST(GeneratedCode, CompilesForDepthwiseConvolutions) {
  int compiled = 0;
  for (const DType precision : {DType::f64, DType::f32, DType::f16}) {
    Graph graph = case_called("inverted_residual").model(computed_as(precision)).graph;
    optimize(graph, {[](const Node& node) { return cuda::accepts(node, {}); }, precision});
    for (const NodePtr& node : sorted_nodes(graph.outputs)) {
      if (!cuda::accepts_depthwise(*node)) continue;
      EXPECT_NO_THROW(cuda::compile(cuda::depthwise_source(*node, 4), 90));
      ++compiled;
    }
  }
  EXPECT_EQ(compiled, 9);
}

}  // namespace
}  // namespace cntk::test
