#pragma once

#include <array>
#include <set>

#include "cuda/device/arguments.h"
#include "cuda/gpu.h"
#include "cuda/recording.h"
#include "cuda/staging.h"
#include "exec/device.h"

struct cublasLtContext;
struct cudnnContext;

namespace cntk::cuda {

struct Grid {
  int64_t blocks;
  int threads;
  size_t shared_bytes = 0;
  bool blocks_wait_for_each_other = false;
  /// It does not begin early, as its few long blocks would then crowd onto the first processors that are free.
  bool needs_even_spread = false;

  /// A thread for each item.
  static Grid covering(int64_t items);
};

class CudaStream final : public Stream {
 public:
  /// The threads fill pinned memory.
  explicit CudaStream(const Gpu& gpu, int threads = 1);
  static CudaStream& of(Stream& stream) { return static_cast<CudaStream&>(stream); }

  void activate() override { gpu_.activate(); }
  std::shared_ptr<std::byte> allocate(size_t bytes, Place place) override;
  void copy(void* to, const void* from, size_t bytes) override;
  void copy_all(std::span<const Copy> copies) override;
  void copy_matrices(std::span<const MatrixCopy> copies) override;
  void synchronize() override;
  bool is_device_memory(const void* address) const override;
  void follow(void* foreign) override { hand_over(static_cast<cudaStream_t>(foreign), handle()); }
  void lead(void* foreign) override { hand_over(handle(), static_cast<cudaStream_t>(foreign)); }
  bool can_record() const override { return true; }
  std::unique_ptr<Recording> record(const std::vector<Task>& tasks) override;
  void compile_ahead(const std::function<void()>& foresee) override;

  /// `arguments` points to each of the kernel's.
  void launch(const Function& function, const Grid& grid, void** arguments);
  /// For a kernel that takes one of the structures in device/arguments.h.
  void launch_with(const Function& function, const Grid& grid, const auto& arguments) {
    void* address = const_cast<void*>(static_cast<const void*>(&arguments));
    launch(function, grid, &address);
  }
  void fill(void* memory, int byte, size_t bytes);
  /// The milliseconds that the work takes on the card, without the gaps between launches.
  float time(const std::function<void()>& work);

  /// For work other than launch() queues.
  cudaStream_t handle() const {
    if (recording_ != nullptr) recording_->expect_other_work();
    return stream_.get();
  }
  Fault* fault() const { return reinterpret_cast<Fault*>(fault_.get()); }
  // Made when first needed: they are slow to make.
  cublasLtContext* cublas();
  cudnnContext* cudnn();

  /// The algorithms of cuBLASLt that have been run ahead of any call, so that their code is on the card.
  std::set<std::array<uint64_t, 8>> loaded_algorithms;

 private:
  void hand_over(cudaStream_t from, cudaStream_t to);
  /// One of the kernels that move bytes, compiled when first needed.
  const Function& mover(std::string_view text);

  const Gpu& gpu_;
  std::shared_ptr<CUstream_st> stream_;
  std::shared_ptr<CUevent_st> handed_over_;
  std::shared_ptr<std::byte> fault_;
  Staging staging_;
  GraphRecording* recording_ = nullptr;  // that is being made or updated
  std::vector<std::pair<const char*, Function>> movers_;
  std::shared_ptr<cublasLtContext> cublas_;
  std::shared_ptr<cudnnContext> cudnn_;
};

}  // namespace cntk::cuda
