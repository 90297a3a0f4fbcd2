#pragma once

#include "base/error.h"
#include "base/thread_pool.h"
#include "cpu/packed_matrix.h"
#include "exec/device.h"

namespace cntk::cpu {

/// What the kernels of layers share: their own packed copy of the weights, which a plan can save, and of the bias.
class PackedLayerKernel : public Kernel {
 public:
  void prepare(std::span<const Tensor> saved) final;
  void pack(const Tensor& weights) final { parts_ = packed_from(weights); }
  std::vector<Tensor> packed() const final { return parts_; }

 protected:
  /// The bias is padded with zeros to a multiple of `column_multiple`.
  PackedLayerKernel(const Node& node, int64_t column_multiple);

  virtual std::vector<Tensor> packed_from(const Tensor& weights) const = 0;
  /// Of the first tensors that packed_from() gives. The sizes of any others depend on the weights.
  virtual std::vector<size_t> packed_bytes() const = 0;

  const Node& node() const { return node_; }
  /// Fails if the weights have neither been packed nor found in a plan.
  const Tensor& part(size_t position) const {
    if (parts_.empty()) fail("the packed weights are missing");
    return parts_[position];
  }
  const float* bias() const { return bias_.data<float>(); }
  int64_t columns() const { return columns_; }
  int64_t padded_columns() const { return bias_.size(); }
  /// A number for each column, padded as the bias is.
  Tensor padded(const Tensor& values, DType dtype) const;

 private:
  const Node& node_;
  int64_t columns_, column_multiple_;
  Tensor bias_;
  std::vector<Tensor> parts_;
};

/// A layer whose weights are panels of float32.
class FloatLayerKernel : public PackedLayerKernel {
 protected:
  /// `depth` is the number of packed weights for each output.
  FloatLayerKernel(const Node& node, int64_t depth);

  std::vector<Tensor> packed_from(const Tensor& weights) const override;
  std::vector<size_t> packed_bytes() const final { return {depth_ * padded_columns() * sizeof(float)}; }
  Panels weights() const { return {part(0).data<float>(), depth_, columns(), bias()}; }

 private:
  int64_t depth_;
};

/// A layer with one group as a plain product. A convolution is one too, whose rows are the pixels under each window.
Launch bind_layer(const Call& call, const Panels& weights, ThreadPool& pool);

}  // namespace cntk::cpu
