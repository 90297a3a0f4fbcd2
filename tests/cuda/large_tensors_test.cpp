#include <cmath>

#include "api/devices.h"
#include "cuda/gpu.h"
#include "ops/elementwise.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"
#include "support/checks.h"

namespace cntk::test {
namespace {

/// Makes the table of all x[i] + x[j], whose size is the square of the batch's, and reads it in several ways.
class LargeGpuTensors : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::string reason = why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
    cuda::check(cudaMemGetInfo(&free_bytes, &total_bytes), "looking at the GPU");
    Builder b;
    const Value x = b.batch({1});
    const Value table = x + transpose(x, {1, 0});
    const Value last_row = slice(table, 0, x.dim(0) - 1, 1);
    const ModelGraph model =
        b.finish({reduce(table, "sum", {1}), reduce(table, "max", {0}), last_row, reduce(table, "sum", {0})});
    session_ =
        std::make_unique<Session>(std::make_shared<const Model>(model, open_device("gpu"), DType::f32), 1, false);
  }

  /// The numbers are small and whole, so the results are exact.
  void expect_right_results(int64_t batch) {
    std::vector<float> x;
    float total = 0;
    for (int64_t i = 0; i < batch; ++i) total += x.emplace_back(i % 7);
    session_->set_input(0, {DType::f32, x.data(), Extents{batch, 1}});
    session_->run();
    const auto output = [&](size_t index) { return static_cast<const float*>(session_->output(index).values); };
    const std::array found{output(0), output(1), output(2), output(3)};
    for (int64_t i = 0; i < batch; ++i) {
      ASSERT_EQ(found[0][i], x[i] * static_cast<float>(batch) + total) << "row " << i;
      ASSERT_EQ(found[1][i], x[i] + 6) << "column " << i;
      ASSERT_EQ(found[2][i], x[i] + x.back()) << "column " << i;
      ASSERT_EQ(found[3][i], found[0][i]) << "column " << i;
    }
  }

  size_t free_bytes = 0;
  size_t total_bytes = 0;

 private:
  std::unique_ptr<Session> session_;
};

TEST_F(LargeGpuTensors, ThatExhaustTheMemoryFailTheRunAndSpareTheSession) {
  const auto too_many = static_cast<int64_t>(std::sqrt(total_bytes / sizeof(float))) + 1000;
  for (int round = 0; round < 2; ++round) {
    for (int call = 0; call < 3; ++call) expect_right_results(100);  // The last replays a recording.
    EXPECT_TRUE(fails_with("gpu:0 is out of memory", [&] { expect_right_results(too_many); }));
  }
  expect_right_results(200);
}

TEST_F(LargeGpuTensors, MayHaveMoreElementsThanAnIntCounts) {
  constexpr int64_t kBatchSize = 46'400;
  static_assert(kBatchSize * kBatchSize > INT32_MAX);
  if (free_bytes < size_t{24} << 30U) GTEST_SKIP() << "the GPU has too little memory";
  expect_right_results(kBatchSize);
}

}  // namespace
}  // namespace cntk::test
