#include "cuda/gpu.h"
#include "support/checks.h"
#include "support/fixtures.h"

namespace cntk::test {
namespace {

size_t free_bytes() {
  size_t free = 0;
  size_t total = 0;
  cuda::check(cudaMemGetInfo(&free, &total), "asking for the free memory");
  return free;
}

/// It needs a GPU that nothing else is using.
TEST(GpuMemory, ComesBackWhenModelsAndSessionsAreReleased) {
  if (const std::string reason = why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  const auto load_and_run = [](int times, int64_t images) {
    for (int i = 0; i < times; ++i) {
      eval::Session session{eval::Model(fixture("image-network"), {.device = "gpu"})};
      run_images(session, images);
    }
    return free_bytes();
  };
  constexpr size_t kSlack = 8 << 20;
  load_and_run(1, 40000);
  const size_t settled = load_and_run(3, 2);
  EXPECT_GT(load_and_run(100, 2) + kSlack, settled);
  EXPECT_GT(load_and_run(3, 40000) + kSlack, settled);
}

}  // namespace
}  // namespace cntk::test
