#pragma once

#include "cpu/packed_matrix.h"
#include "exec/device.h"

namespace cntk::cpu {

/// What the kernels of Dense and ConvLast share: their own packed copy of the weights and bias.
class PackedLayerKernel : public Kernel {
 public:
  /// `depth` is the number of packed weights for each output.
  PackedLayerKernel(const Node& node, int64_t depth);

  void prepare(std::span<const Tensor> saved) override;
  void pack(const Tensor& weights) override;
  std::vector<Tensor> packed() const override { return {elements_}; }

 protected:
  const Panels& weights() const { return panels_; }

 private:
  const Node& node_;
  Tensor elements_, bias_;
  Panels panels_{};
};

}  // namespace cntk::cpu
