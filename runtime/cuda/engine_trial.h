#pragma once

// cuDNN has engines that are wrong for some windows, that keep only a few digits, or that carry NaN to results whose
// windows don't hold it, and its notes don't say which. So each is tried beside our plain kernel before it is chosen.

#include "cuda/stream.h"
#include "ops/conv_pool.h"

namespace cntk::cuda {

/// Buffers of seeded numbers for a call of ConvNHWC or ConvWeightGradient, and the results that they should give.
/// All the samples are alike, so that the plain kernel need run on only one.
class EngineTrial {
 public:
  enum class Verdict : uint8_t {
    right,
    spreads,  ///< It is right for finite operands only.
    wrong
  };

  EngineTrial(const Gpu& gpu, CudaStream& stream, Call call, const WindowSizes& window);

  /// The engine computes the bare convolution, or if `fused`, the whole node with a bias in the type of the result.
  Verdict judge(const Launch& engine, bool fused);
  float milliseconds(const Launch& launch);

  /// The two kernels in device/engine_trial.cuh: the one that fills, and the one that compares.
  static std::array<std::string, 2> sources(DType type);

 private:
  void fill(size_t input, bool is_poisoned);
  bool agrees(const Launch& engine, bool fused, const Buffers& buffers, bool is_poisoned);
  Buffers buffers_with(const std::shared_ptr<std::byte>& scratch) const;

  const Gpu& gpu_;
  CudaStream& stream_;
  Call call_;
  bool is_gradient_;
  int64_t terms_;  // in the sum for one result
  Function filling_, comparing_;
  std::vector<std::shared_ptr<std::byte>> memory_;
  std::vector<void*> pointers_;
  std::array<std::shared_ptr<std::byte>, 2> expected_;  // for finite operands, and for poisoned ones
  std::shared_ptr<std::byte> differences_;
};

/// After a bare engine that spreads NaN or infinity, computes the results that are not finite again.
Launch with_repair(const Gpu& gpu, CudaStream& stream, const Call& call, const WindowSizes& window, Launch engine);

}  // namespace cntk::cuda
