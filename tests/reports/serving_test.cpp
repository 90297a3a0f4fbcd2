// What has gone wrong for people who serve models, with CNTK and with other runtimes.
#include <thread>

#include "api/devices.h"
#include "ops/conv_pool.h"
#include "ops/elementwise.h"
#include "ops/evaluate.h"
#include "ops/matmul.h"
#include "ops/scan.h"
#include "ops/shape_ops.h"
#include "support/checks.h"
#include "support/fixtures.h"

namespace cntk::test {
namespace {

class Serving : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    static const std::string reason = why_no_gpu();
    if (std::string_view(GetParam()) == "gpu" && !reason.empty()) GTEST_SKIP() << reason;
  }

  static eval::Model load() { return eval::Model(fixture("image-network"), {.device = GetParam()}); }
  static std::shared_ptr<const Model> compile(const ModelGraph& model, DType precision) {
    return std::make_shared<const Model>(model, open_device(GetParam()), precision);
  }
};

void on_two_threads(const std::function<void()>& work) {
  const std::jthread other(work);
  work();
}

TEST_P(Serving, TwoThreadsGetTheSerialResultsFromOneModelOrFromTwoThatLoadAtOnce) {
  const eval::Model shared = load();
  eval::Session serial(shared);
  const Floats expected = run_images(serial, 2);
  for (const bool shares : {true, false}) {
    on_two_threads([&] {
      eval::Session session(shares ? shared : load());
      for (int call = 0; call < 1000; ++call) ASSERT_EQ(run_images(session, 2), expected) << "call " << call;
    });
  }
}

TEST_P(Serving, PreparingLeavesTheFirstCallNothingToPrepare) {
  Builder b;
  const ModelGraph model = b.finish({call(Fn::tanh, {matmul(b.batch({8}), b.matrix(8, 4))})});
  Session session(compile(model, DType::f32), 1, false);
  const Extents shape{3, 8};
  session.prepare(std::array{TensorView{DType::f32, nullptr, shape}});
  const int64_t prepared = session.preparations();
  run(session, Feeds(model, {1, 1, 1}));
  EXPECT_GT(prepared, 0);
  EXPECT_EQ(session.preparations(), prepared);
}

TEST_P(Serving, APaddedKernelOfEvenSizeRunsInHalfPrecision) {
  Builder b;
  const Window window{{2, 2}, {1, 1}, {1, 1}, {0, 0}, {5, 6}};
  const ModelGraph model = b.finish({conv(b.batch({3, 5, 6}), b.weights({4, 3, 2, 2}, 12), window)});
  Session session(compile(model, DType::f16), 1, false);
  const Feeds feeds(model, {1, 1});
  EXPECT_TRUE(is_close(run(session, feeds)[0], evaluate(model.graph, feeds.tensors, feeds.sizes)[0], 5e-3));
}

TEST_P(Serving, ACellOfOnesOwnTakesLongSequencesFromTwoThreadsInTwoBatchSizes) {
  Builder b;
  const Sequences x = b.sequences({4});
  Scan scan(x.axis, false);
  const Value frame = scan.add_scanned(x.frames);
  const Value h = scan.add_state(b.batch({6}));
  const auto sum = [&] { return matmul(frame, b.matrix(4, 6)) + matmul(h, b.matrix(6, 6)) * 0.5; };
  const Value next = call(Fn::sigmoid, {sum()}) * h * 0.5 + call(Fn::sin, {sum()}) * 0.5;
  scan.set_results({next, next});
  const ModelGraph model = b.finish({scan.build()[1]});
  const auto shared = compile(model, DType::f32);
  const std::array batches{Feeds(model, {500}), Feeds(model, {500, 500, 500})};
  on_two_threads([&] {
    Session session(shared, 1, false);
    for (int round = 0; round < 3; ++round) {
      for (const Feeds& feeds : batches)
        ASSERT_TRUE(is_close(run(session, feeds)[0], evaluate(model.graph, feeds.tensors, feeds.sizes)[0], 2e-5));
    }
    EXPECT_EQ(session.preparations(), std::ssize(batches));
  });
}

INSTANTIATE_TEST_SUITE_P(Reports, Serving, testing::Values("cpu", "gpu"),
                         [](const auto& device) { return device.param; });

}  // namespace
}  // namespace cntk::test
