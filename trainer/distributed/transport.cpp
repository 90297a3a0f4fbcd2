#include "distributed/transport.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#if CNTK_WITH_CUDA
#include "cuda/stream.h"
#endif

namespace cntk::distributed {
namespace {

class MpiTransport final : public Transport {
 public:
  explicit MpiTransport(std::string reason) : reason_(std::move(reason)) {}

  std::string description() const override { return reason_.empty() ? "MPI" : "MPI, because " + reason_; }
  Place place() const override { return Place::host; }

  std::function<void()> start(cntk_collective collective, const void* from, void* to, int64_t count,
                              std::shared_ptr<void> memory, Stream& stream) override {
    stream.synchronize();
    return world().start(collective, from, to, count, std::move(memory));
  }

 private:
  std::string reason_;
};

void* handle_of([[maybe_unused]] Stream& stream) {
#if CNTK_WITH_CUDA
  return cuda::CudaStream::of(stream).handle();
#else
  return nullptr;
#endif
}

void check(const char* failure) {
  if (failure != nullptr) fail_device("NCCL: {}", failure);
}

class NcclTransport final : public Transport {
 public:
  explicit NcclTransport(const cntk_nccl_calls& calls) : calls_(calls) {
    const Tensor id(DType::u8, {CNTK_NCCL_ID_BYTES});
    if (world().leads()) check(calls.make_id(id.data()));
    world().broadcast(id);
    void* group = nullptr;
    check(calls.join(id.data(), world().rank(), world().size(), &group));
    group_ = {group, calls.leave};
  }

  std::string description() const override { return "NCCL"; }
  Place place() const override { return Place::device; }

  /// Freeing a GPU's memory waits for the GPU, so nothing need keep it.
  std::function<void()> start(cntk_collective collective, const void* from, void* to, int64_t count,
                              std::shared_ptr<void> /*memory*/, Stream& stream) override {
    void* event = nullptr;
    check(calls_.start(group_.get(), collective, from, to, count, handle_of(stream), &event));
    return [this, &stream, done = std::shared_ptr<void>(event, calls_.forget)] {
      check(calls_.finish(done.get(), handle_of(stream)));
    };
  }

 private:
  const cntk_nccl_calls& calls_;
  std::shared_ptr<void> group_;
};

}  // namespace

std::unique_ptr<Transport> open_transport(const Device& device) {
  const double on_gpus = world().sum({device.shares_host_memory() ? 0.0 : 1.0})[0];
  if (on_gpus == 0) return std::make_unique<MpiTransport>("");
  if (on_gpus != world().size()) fail("only {} of the {} ranks have a GPU; give deviceId", on_gpus, world().size());

  const cntk_nccl_calls* calls = nullptr;
  std::string gpu(CNTK_GPU_ID_BYTES, ' ');
  std::string failure;
  try {
    calls = static_cast<const cntk_nccl_calls*>(open_module("nccl"));
    device.open_stream(1)->activate();
    check(calls->identify_gpu(gpu.data()));
  } catch (const Error& error) {
    failure = error.what();
  }
  failure = std::ranges::max(world().gather(failure));
  if (!failure.empty()) return std::make_unique<MpiTransport>("NCCL can't be used: " + failure);
  const std::vector<std::string> gpus = world().gather(gpu);
  if (std::set(gpus.begin(), gpus.end()).size() < gpus.size())
    return std::make_unique<MpiTransport>("ranks share a GPU");
  return std::make_unique<NcclTransport>(*calls);
}

}  // namespace cntk::distributed
