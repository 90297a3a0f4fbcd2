#include "ops/conv_pool.h"
#include "ops/evaluate.h"
#include "ops/leaves.h"
#include "ops/training.h"
#include "support/checks.h"

namespace cntk::test {
namespace {

// A GPU takes this form, and a CPU does not.
TEST(Pooling, TheGradientFindsItsMaximaOverAnOpenSize) {
  const Dim pairs = Dim::symbol("pairs");
  const Value x = input({DType::f32, {1, pairs * 2, 1}});
  const Value gradient = input({DType::f32, {1, pairs, 1}});
  const Attributes window =
      Window{{2}, {2}, {1}, {0}, {pairs}}.attributes().with("average", 0).with("count_padding", 0);
  const Graph graph{{x, gradient}, op::pool_gradient.decompose(*apply(op::pool_gradient, {x, gradient}, window).node)};
  const auto row = [](const Ints& numbers) {
    return Tensor::of(numbers).converted(DType::f32).reshaped({1, std::ssize(numbers), 1});
  };
  Sizes sizes;
  sizes.set("pairs", 2);
  EXPECT_EQ(evaluate(graph, {row({1, 2, 4, 3}), row({5, 6})}, sizes)[0].converted(DType::i64).to_ints(),
            (Ints{0, 5, 6, 0}));
}

}  // namespace
}  // namespace cntk::test
