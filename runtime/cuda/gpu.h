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

/// A kernel, which may have yet to be compiled. Copies keep its code loaded.
struct Function {
  struct Code;
  std::shared_ptr<Code> kernel;
};

/// One card, as all the kernels and sessions of a model share it.
class Gpu {
 public:
  explicit Gpu(int ordinal);

  void activate() const;
  std::shared_ptr<std::byte> allocate(size_t bytes) const;
  /// Returns when the elements are there.
  std::shared_ptr<std::byte> upload(const Tensor& tensor) const;

  /// The kernel called `run` in generated source. It is compiled later, side by side with others.
  Function function(const std::string& source) const;
  /// Compiles every function that has been asked for. One that fails does so when it is launched.
  void compile_pending() const;
  /// Compiles it if need be.
  cudaKernel_t loaded(const Function& function) const;

  /// Calls `choose` once for each problem, and keeps the algorithm that it describes on disk. After many problems it
  /// may no longer time any: sizes that keep changing would spend more on that than they save.
  Ints autotune(const Ints& problem, const std::function<Ints(bool may_time)>& choose) const;

  int index;
  cudaDeviceProp properties{};
  Chip chip;
  bool uses_tf32 = false;

 private:
  void load(Function::Code& code) const;

  static constexpr size_t kFunctionsKept = 1024;
  static constexpr size_t kChoicesKept = 2048;

  mutable std::mutex functions_mutex_;
  mutable LruCache<std::string, Function> functions_{kFunctionsKept};
  mutable std::vector<Function> pending_;
  mutable std::mutex compiling_mutex_;
  mutable std::mutex trials_mutex_;
  mutable LruCache<Ints, Ints> choices_{kChoicesKept};
  mutable size_t problems_ = 0;
};

}  // namespace cntk::cuda
