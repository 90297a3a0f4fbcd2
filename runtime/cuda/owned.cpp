#include "cuda/owned.h"

#include <cuda.h>

#include "base/fork.h"

namespace cntk::cuda {

bool prepare_to_free(int device) {
  if (fork_depth() > 0) return false;
  static const auto kGetContext = [] {
    void* address = nullptr;
    cudaGetDriverEntryPointByVersion("cuCtxGetCurrent", &address, CUDART_VERSION / 1000 * 1000, cudaEnableDefault);
    return reinterpret_cast<decltype(&cuCtxGetCurrent)>(address);
  }();
  CUcontext context = nullptr;
  if (kGetContext != nullptr) kGetContext(&context);
  if (context == nullptr) cudaSetDevice(device);
  return true;
}

}  // namespace cntk::cuda
