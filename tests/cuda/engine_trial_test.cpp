#include "cuda/engine_trial.h"

#include <cmath>

#include "cuda/generic_kernel.h"
#include "ops/leaves.h"
#include "support/checks.h"

namespace cntk::test {
namespace {

using Verdict = cuda::EngineTrial::Verdict;

/// The plain kernel stands in for an engine.
Verdict verdict_on(const Window& computed, const std::function<void(cuda::CudaStream&, const Buffers&)>& spoil = {}) {
  const cuda::Gpu gpu(0);
  cuda::CudaStream stream(gpu);
  const auto node_with = [](const Window& window) {
    return apply(op::conv_nhwc,
                 {input({DType::f32, {3, 9, 9, 4}}), input({DType::f32, {6, 3, 3, 4}}), input({DType::f32, {6}})},
                 window.attributes().with("groups", 1).with("transposed", 0));
  };
  const Value wanted = node_with({{3, 3}, {1, 1}, {1, 1}, {1, 1}, {9, 9}});
  const Value found = node_with(computed);
  const Call call(*wanted.node, {});
  cuda::EngineTrial trial(gpu, stream, call, WindowSizes(call));
  const Launch plain = cuda::generic_kernel(gpu, stream, Call(*found.node, {}));
  const Launch engine{[&](const Buffers& buffers) {
    stream.fill(buffers.pointers[2], 0, 6 * sizeof(float));
    plain.run(buffers);
    if (spoil) spoil(stream, buffers);
  }};
  return trial.judge(engine, false);
}

TEST(EngineTrial, TellsRightEnginesFromWrongOnes) {
  if (const std::string reason = why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  const Window window{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {9, 9}};
  EXPECT_EQ(verdict_on(window), Verdict::right);
  EXPECT_EQ(verdict_on({{3, 3}, {1, 1}, {1, 1}, {1, 0}, {9, 9}}), Verdict::wrong);

  constexpr int64_t kLast = 3 * 9 * 9 * 6 - 1;
  const auto keep_three_digits = [](cuda::CudaStream& stream, const Buffers& buffers) {
    for (int64_t i = kLast - 50; i <= kLast; ++i) stream.fill(buffers.out<float>() + i, 0, 2);
  };
  EXPECT_EQ(verdict_on(window, keep_three_digits), Verdict::wrong);

  // The first result is NaN only for poisoned operands, and the last never is.
  const auto spread_nan = [](cuda::CudaStream& stream, const Buffers& buffers) {
    float first = 0;
    stream.copy(&first, buffers.out(), sizeof first);
    stream.synchronize();
    if (std::isnan(first)) stream.fill(buffers.out<float>() + kLast, 0xff, sizeof first);
  };
  EXPECT_EQ(verdict_on(window, spread_nan), Verdict::spreads);
}

}  // namespace
}  // namespace cntk::test
