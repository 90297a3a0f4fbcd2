#pragma once

#include <array>

#include "cuda/device/arguments.h"
#include "cuda/gpu.h"
#include "exec/device.h"

struct cublasLtContext;
struct cudnnContext;

namespace cntk::cuda {

class AttentionPlans;

struct Grid {
  int64_t blocks;
  int threads;
  size_t shared_bytes = 0;
  bool blocks_wait_for_each_other = false;

  /// A thread for each item.
  static Grid covering(int64_t items);
};

class CudaStream final : public Stream {
 public:
  explicit CudaStream(const Gpu& gpu);
  static CudaStream& of(Stream& stream) { return static_cast<CudaStream&>(stream); }

  void activate() override { gpu_.activate(); }
  std::shared_ptr<std::byte> allocate(size_t bytes, Place place) override;
  void copy(void* to, const void* from, size_t bytes) override;
  void copy_all(std::span<const Copy> copies) override;
  void synchronize() override;
  bool is_device_memory(const void* address) const override;
  void follow(void* foreign) override { hand_over(static_cast<cudaStream_t>(foreign), handle()); }
  void lead(void* foreign) override { hand_over(handle(), static_cast<cudaStream_t>(foreign)); }
  bool can_record() const override { return true; }
  std::function<void()> record(const std::vector<Task>& tasks) override;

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

  cudaStream_t handle() const { return stream_.get(); }
  Fault* fault() const { return reinterpret_cast<Fault*>(fault_.get()); }
  // Made when first needed: they are slow to make.
  cublasLtContext* cublas();
  cudnnContext* cudnn();
  AttentionPlans& attention_plans();

 private:
  void hand_over(cudaStream_t from, cudaStream_t to);

  const Gpu& gpu_;
  std::shared_ptr<CUstream_st> stream_;
  std::shared_ptr<CUevent_st> handed_over_;
  std::shared_ptr<std::byte> fault_;
  Function fetching_, copying_, filling_;  // compiled when first needed
  std::shared_ptr<cublasLtContext> cublas_;
  std::shared_ptr<cudnnContext> cudnn_;
  std::shared_ptr<AttentionPlans> attention_plans_;
};

}  // namespace cntk::cuda
