#include "cuda/gpu.h"

#include <cudnn_graph.h>

#include <algorithm>

#include "base/error.h"
#include "base/fork.h"
#include "base/thread_pool.h"
#include "base/version.h"
#include "cuda/compiler.h"
#include "cuda/disk_cache.h"
#include "cuda/owned.h"

namespace cntk::cuda {
namespace {

constexpr std::string_view kAfterFork =
    "CUDA can't be used in the child of a fork once the parent has used it, if only to list the devices; start "
    "workers with 'spawn', or leave GPUs alone until after the fork";

/// This module is loaded only in order to use CUDA.
void check_not_forked() {
  if (fork_depth() > 0) fail_device("{}", kAfterFork);
}

}  // namespace

void check(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  // Another library may have used it in the parent.
  if (status == cudaErrorInitializationError)
    fail_device("CUDA failed while {}: {}. {}", doing, cudaGetErrorString(status), kAfterFork);
  fail_device("CUDA failed while {}: {}", doing, cudaGetErrorString(status));
}

Gpu::Gpu(int ordinal) : index(ordinal) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) fail_device("no GPU can be used: the NVIDIA driver (libcuda.so.1) is not installed");
  if (driver / 1000 < CUDART_VERSION / 1000) {
    fail_device("no GPU can be used: the NVIDIA driver supports CUDA {}.{}, but this build needs {}", driver / 1000,
                driver % 1000 / 10, CUDART_VERSION / 1000);
  }
  check_not_forked();
  int count = 0;
  check(cudaGetDeviceCount(&count), "looking for GPUs");
  if (index >= count) fail_device("there is no gpu:{}; this machine shows {}", index, count);
  check(cudaGetDeviceProperties(&properties, index), "opening the GPU");
  chip = {properties.major * 10 + properties.minor, properties.multiProcessorCount,
          static_cast<int64_t>(properties.sharedMemPerBlockOptin)};
  check_can_compile_for(chip.architecture, static_cast<const char*>(properties.name));
}

// The first call makes the context, so a GPU that is only looked at gets none.
void Gpu::activate() const {
  check_not_forked();
  check(cudaSetDevice(index), "opening the GPU");
}

std::shared_ptr<std::byte> Gpu::allocate(size_t bytes) const {
  activate();
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, std::max<size_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "allocating memory");
    fail_device("gpu:{} is out of memory: {} MiB more are needed, and {} of its {} are free", index, (bytes >> 20U) + 1,
                free >> 20U, total >> 20U);
  }
  check(status, "allocating memory");
  return owned(static_cast<std::byte*>(memory), cudaFree);
}

std::shared_ptr<std::byte> Gpu::upload(const Tensor& tensor) const {
  std::shared_ptr<std::byte> memory = allocate(tensor.bytes());
  check(cudaMemcpyAsync(memory.get(), tensor.data(), tensor.bytes(), cudaMemcpyHostToDevice, cudaStreamPerThread),
        "copying weights");
  check(cudaStreamSynchronize(cudaStreamPerThread), "copying weights");
  return memory;
}

struct Function::Code {
  std::string source;
  std::shared_ptr<CUlib_st> library;
  std::atomic<cudaKernel_t> kernel = nullptr;
};

Function Gpu::function(const std::string& source) const {
  const std::scoped_lock lock(functions_mutex_);
  return functions_.get(source, [&] { return pending_.emplace_back(std::make_shared<Function::Code>(source)); });
}

void Gpu::load(Function::Code& code) const {
  constexpr std::string_view kDoing = "loading a kernel";
  const std::string binary = compile_cached(code.source, chip.architecture);
  activate();
  cudaLibrary_t library = nullptr;
  check(cudaLibraryLoadData(&library, binary.data(), nullptr, nullptr, 0, nullptr, nullptr, 0), kDoing);
  code.library = owned(library, cudaLibraryUnload);
  cudaKernel_t kernel = nullptr;
  check(cudaLibraryGetKernel(&kernel, library, "run"), kDoing);
  // Asking puts the code on the card, which would otherwise wait for the first launch.
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), kDoing);
  if (code.source.find("extern __shared__") != std::string::npos) {
    const auto bytes = static_cast<int>(chip.shared_bytes - attributes.sharedSizeBytes);
    check(cudaKernelSetAttributeForDevice(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes, index), kDoing);
  }
  code.source = {};
  code.kernel = kernel;
}

void Gpu::compile_pending() const {
  const std::scoped_lock compiling(compiling_mutex_);
  std::vector<Function> functions;
  {
    const std::scoped_lock lock(functions_mutex_);
    functions.swap(pending_);
  }
  if (functions.empty()) return;
  // The longest take longest, and so should not come last.
  std::ranges::sort(functions, std::greater{}, [](const Function& function) { return function.kernel->source.size(); });
  ThreadPool pool(static_cast<int>(std::min<size_t>(available_cores(), functions.size())));
  std::atomic<size_t> next = 0;
  pool.run(pool.size(), [&](int /*member*/) {
    for (size_t i = next++; i < functions.size(); i = next++) {
      try {
        load(*functions[i].kernel);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): loaded() tries again, and reports it
      }
    }
  });
}

cudaKernel_t Gpu::loaded(const Function& function) const {
  Function::Code& code = *function.kernel;
  if (code.kernel != nullptr) return code.kernel;
  compile_pending();
  const std::scoped_lock compiling(compiling_mutex_);
  if (code.kernel == nullptr) load(code);
  return code.kernel;
}

Ints Gpu::autotune(const Ints& problem, const std::function<Ints(bool may_time)>& choose) const {
  constexpr size_t kMostTimed = 256;
  const std::scoped_lock lock(trials_mutex_);
  return choices_.get(problem, [&] {
    if (++problems_ > kMostTimed) return choose(false);
    const std::string key = format("{} {} {} {} {}\n", version(), static_cast<const char*>(properties.name),
                                   chip.processors, cudnnGetVersion(), to_string(problem));
    const std::string bytes = cached_on_disk(key, [&] {
      const Ints choice = choose(true);
      return std::string(reinterpret_cast<const char*>(choice.data()), choice.size() * sizeof(int64_t));
    });
    Ints choice(bytes.size() / sizeof(int64_t));
    std::ranges::copy(bytes, reinterpret_cast<char*>(choice.data()));
    return choice;
  });
}

}  // namespace cntk::cuda
