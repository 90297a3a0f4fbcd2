#pragma once

#include <optional>
#include <span>

#include "cuda/cudnn_descriptor.h"
#include "graph/operation.h"
#include "ops/conv_pool.h"

namespace cntk::cuda {

/// A ConvNHWC or a ConvWeightGradient as cuDNN's graph. A tensor's id is the position of its buffer in the call.
class ConvolutionGraph {
 public:
  /// If `fused`, with the bias, which then has the type of the result, and the residual and activation.
  ConvolutionGraph(const Call& call, const WindowSizes& window, bool fused, bool in_tf32, cudnnHandle_t handle);

  /// The ways to run it that cuDNN expects most of, best first. None admits to lowering the precision, or is
  /// compiled at run time.
  std::vector<Descriptor> engines() const;

  /// Numbers from which engine() makes the same configuration for a graph of other sizes.
  static Ints recipe_of(const Descriptor& configuration);
  /// Empty if it does not suit this graph. It costs far less than engines().
  std::optional<Descriptor> engine(std::span<const int64_t> recipe) const;

  /// What decides which of the engines is right, and fastest.
  Ints signature;
  /// The buffers that it uses.
  Ints ids;

 private:
  Descriptor tensor(int64_t id, Extents channels_last, bool is_virtual = false);
  Descriptor convolution(const Call& call, const WindowSizes& window, const Descriptor& result);
  bool is_acceptable(const Descriptor& configuration) const;

  DType type_;
  bool in_tf32_;
  Descriptor graph_{CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR};
  bool is_supported_;
};

}  // namespace cntk::cuda
