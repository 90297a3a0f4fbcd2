#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <map>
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

  /// Calls `measure` once for each problem, and keeps the way that it describes on disk. After many problems it gives
  /// nothing without measuring: sizes that keep changing would spend more time on trials than they save.
  Ints autotune(const Ints& problem, const std::function<Ints()>& measure) const;

  int index;
  cudaDeviceProp properties{};
  Chip chip;

 private:
  static constexpr size_t kFunctionsKept = 1024;

  mutable std::mutex functions_mutex_;
  mutable LruCache<std::string, Function> functions_{kFunctionsKept};
  mutable std::mutex trials_mutex_;
  mutable std::map<Ints, Ints> fastest_;
};

}  // namespace cntk::cuda
