#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <mutex>

#include "base/lru_cache.h"
#include "base/tensor.h"
#include "cuda/chip.h"

namespace cntk::cuda {

/// Throws what a CUDA call returned, saying what was being done.
void check(cudaError_t status, std::string_view doing);

/// A compiled kernel. Copies keep its code loaded.
struct Function {
  std::shared_ptr<CUlib_st> library;
  cudaKernel_t kernel = nullptr;
};

/// One card, as all the kernels and sessions of a model share it.
class Gpu {
 public:
  explicit Gpu(int ordinal);

  void activate() const;
  std::shared_ptr<std::byte> allocate(size_t bytes) const;
  /// Returns when the elements are there.
  std::shared_ptr<std::byte> upload(const Tensor& tensor) const;

  /// The kernel called `run` in generated source.
  Function function(const std::string& source) const;

  /// Calls `choose` once for each problem, and keeps the algorithm that it describes on disk. After many problems it
  /// may no longer time any: sizes that keep changing would spend more on that than they save.
  Ints autotune(const Ints& problem, const std::function<Ints(bool may_time)>& choose) const;

  int index;
  cudaDeviceProp properties{};
  Chip chip;

 private:
  static constexpr size_t kFunctionsKept = 1024;
  static constexpr size_t kChoicesKept = 2048;

  mutable std::mutex functions_mutex_;
  mutable LruCache<std::string, Function> functions_{kFunctionsKept};
  mutable std::mutex trials_mutex_;
  mutable LruCache<Ints, Ints> choices_{kChoicesKept};
  mutable size_t problems_ = 0;
};

}  // namespace cntk::cuda
