#include <algorithm>
#include <numeric>

#include "cuda/compiler.h"
#include "cuda/embedded.h"
#include "cuda/stream.h"
#include "support/checks.h"

namespace cntk::test {
namespace {

TEST(GpuStream, CopiesAndFillsKeepTheirOrderAndTheirBounds) {
  if (const std::string reason = why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  constexpr size_t kBytes = 80'000;
  const cuda::Gpu gpu(0);
  cuda::CudaStream stream(gpu);
  const auto pinned = stream.allocate(kBytes, Place::host);
  const auto memory = stream.allocate(kBytes, Place::device);
  const std::span source(reinterpret_cast<uint8_t*>(pinned.get()), kBytes);
  for (const auto& [offset, bytes] :
       std::vector<std::pair<size_t, size_t>>{{0, 4}, {4, 260}, {3, 64}, {16, 7}, {32, 65'536}, {16, 70'000}}) {
    const auto queue = [&] {
      stream.fill(memory.get(), 0xee, kBytes);
      stream.copy(memory.get() + offset, source.data(), bytes);
      stream.fill(memory.get() + offset, 1, bytes / 2);
    };
    queue();
    stream.synchronize();
    const std::unique_ptr<Recording> recording = stream.record({{queue}});
    for (uint8_t call = 0; call < 3; ++call) {
      std::iota(source.begin(), source.end(), call);
      std::vector<uint8_t> expected(kBytes, 0xee);
      std::ranges::copy(source.first(bytes), &expected[offset]);
      std::fill_n(&expected[offset], bytes / 2, 1);

      call == 0 ? queue() : recording->replay();
      std::vector<uint8_t> found(kBytes);
      stream.copy(found.data(), memory.get(), kBytes);
      stream.synchronize();
      EXPECT_TRUE(found == expected) << bytes << " bytes at " << offset << ", call " << +call;
    }
  }
}

}  // namespace
}  // namespace cntk::test
