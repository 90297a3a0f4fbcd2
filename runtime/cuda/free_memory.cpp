// CUDA tells a GPU's free memory only to a context on it, which takes hundreds of megabytes. The driver's management
// library, NVML, needs none. Its header is not part of every toolkit, so what we use of it is declared here.
#include "cuda/free_memory.h"

#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>

#include "base/error.h"
#include "base/system.h"

namespace cntk::cuda {
namespace {

struct NvmlMemory {
  uint64_t total, free, used;
};

template <class... Arguments>
bool succeeds(const Library& nvml, const char* name, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(nvml.find(name))(arguments...) == 0;
}

/// The two libraries number the cards differently.
uint64_t free_bytes(const Library& nvml, int index) {
  std::array<char, 32> bus{};
  void* card = nullptr;
  NvmlMemory memory{};
  const bool is_known = cudaDeviceGetPCIBusId(bus.data(), bus.size(), index) == cudaSuccess &&
                        succeeds(nvml, "nvmlDeviceGetHandleByPciBusId_v2", bus.data(), &card) &&
                        succeeds(nvml, "nvmlDeviceGetMemoryInfo", card, &memory);
  return is_known ? memory.free : 0;
}

}  // namespace

int freest_gpu(int count) {
  if (count < 2) return 0;
  try {
    const Library nvml("libnvidia-ml.so.1");
    if (!succeeds(nvml, "nvmlInit_v2")) return 0;
    int freest = 0;
    uint64_t most = 0;
    for (int index = 0; index < count; ++index) {
      if (const uint64_t free = free_bytes(nvml, index); free > most) {
        freest = index;
        most = free;
      }
    }
    succeeds(nvml, "nvmlShutdown");
    return freest;
  } catch (const Error&) {
    return 0;
  }
}

}  // namespace cntk::cuda
