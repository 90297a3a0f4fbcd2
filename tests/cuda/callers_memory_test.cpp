#include <thread>

#include "cuda/gpu.h"
#include "support/checks.h"
#include "support/fixtures.h"

namespace cntk::test {
namespace {

std::shared_ptr<float> allocate(size_t count, cudaError_t (*get)(void**, size_t), cudaError_t (*release)(void*)) {
  void* memory = nullptr;
  cuda::check(get(&memory, count * sizeof(float)), "allocating");
  return {static_cast<float*>(memory), release};
}

/// The input arrives late on the stream, and the output is fetched on it, so any work out of order shows.
void expect_work_in_order(cudaStream_t stream, size_t misalignment) {
  constexpr size_t kImages = 4;
  constexpr size_t kPixels = kImages * 3 * 8 * 6;
  const eval::Model model(fixture("image-network"), {.device = "gpu"});
  eval::Session plain(model);
  eval::Session session(model);
  const size_t scores = run_images(plain, kImages).size();
  const auto on_host = allocate(kPixels + scores, cudaMallocHost, cudaFreeHost);
  const auto input_memory = allocate(kPixels + misalignment, cudaMalloc, cudaFree);
  const auto output_memory = allocate(scores + misalignment, cudaMalloc, cudaFree);
  const std::span input(input_memory.get() + misalignment, kPixels);
  const std::span output(output_memory.get() + misalignment, scores);
  const std::span pixels(on_host.get(), kPixels);
  const std::span fetched(on_host.get() + kPixels, scores);

  eval::Tensor given = eval::Tensor::dense(input, {kImages, 3, 8, 6});
  given.memory = CNTK_MEMORY_GPU;
  session.prepare({{.shape = given.shape}});
  session.set_input(0, given);
  session.set_output(0, output, CNTK_MEMORY_GPU);
  for (int call = 1; call <= 4; ++call) {  // The later ones replay a recording.
    std::ranges::transform(ramp(kPixels), pixels.begin(), [&](float value) { return value * call; });
    plain.set_input(0, eval::Tensor::dense(pixels, given.shape));
    plain.run();
    const Floats expected = output_of(plain);

    cudaLaunchHostFunc(stream, [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(30)); }, nullptr);
    cudaMemcpyAsync(input.data(), pixels.data(), input.size_bytes(), cudaMemcpyDefault, stream);
    session.enqueue(stream);
    cudaMemcpyAsync(fetched.data(), output.data(), output.size_bytes(), cudaMemcpyDefault, stream);
    cuda::check(cudaStreamSynchronize(stream), "waiting");
    EXPECT_EQ(Floats(fetched.begin(), fetched.end()), expected) << "call " << call << ", offset " << misalignment;
    EXPECT_EQ(session.output().memory, CNTK_MEMORY_GPU);
  }
  session.wait();

  Floats results(scores);
  EXPECT_TRUE(fails_with("is not on gpu:0", [&] { session.set_output(0, results, CNTK_MEMORY_GPU); }));
  session.set_output(0, results);
  session.run();
  EXPECT_EQ(results, output_of(plain));
}

TEST(CallersGpuMemory, IsUsedInOrderWithTheCallersStream) {
  if (const std::string reason = why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  EXPECT_GT(cntk_gpu_count(), 0);
  cudaStream_t made = nullptr;
  cuda::check(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking), "making a stream");
  const std::shared_ptr<CUstream_st> stream(made, cudaStreamDestroy);
  expect_work_in_order(stream.get(), 0);
  expect_work_in_order(stream.get(), 1);
  expect_work_in_order(nullptr, 0);
}

}  // namespace
}  // namespace cntk::test
