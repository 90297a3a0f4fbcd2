#pragma once

#include <cuda_runtime_api.h>

#include <memory>

namespace cntk::cuda {

/// Whether this thread may now free what was made on that GPU. A thread that has not used CUDA is given the GPU, or the
/// runtime would make a context on the first one. Nothing can be freed in the child of a fork.
bool prepare_to_free(int device);

/// Owns a handle that has just been made on the current GPU. Any thread may drop it.
template <class T, class Destroy>
std::shared_ptr<T> owned(T* handle, Destroy destroy) {
  int device = 0;
  cudaGetDevice(&device);
  return {handle, [=](T* held) {
            if (prepare_to_free(device)) destroy(held);
          }};
}

}  // namespace cntk::cuda
