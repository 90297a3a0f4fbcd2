#pragma once

#include "base/tensor.h"
#include "cpu/vector_ops.h"

namespace cntk::cpu {

/// Constant weights [depth, columns] and their bias, stored as panels of a few vectors' width, so that a product reads
/// them in order. Unlike oneDNN's, the product takes any number of rows with no preparation: packed batches of
/// sequences, and the shrinking batch of a recurrence, have a new one almost every call.
class PackedMatrix {
 public:
  struct Operands {
    const float* x;
    int64_t x_stride;
    float* result;
    int64_t result_stride;
    int64_t rows;
    const float* residual = nullptr;  ///< laid out like the result
    bool relu = false;
  };

  PackedMatrix(const Tensor& weights, const Tensor& bias);
  /// Takes from the front of `saved` what save() appended for a matrix of this size.
  PackedMatrix(int64_t depth, int64_t columns, std::span<const Tensor>& saved);
  void save(std::vector<Tensor>& saved) const { saved.insert(saved.end(), {panels_, bias_}); }

  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }
  int64_t panel_width() const { return ops_->panel_width; }
  int64_t panels() const { return ceil_div(columns_, panel_width()); }

  /// result = x * weights + bias + residual, for the columns of panels [first, last).
  void multiply(const Operands& operands, int64_t first, int64_t last) const;

 private:
  const VectorOps* ops_;
  int64_t depth_;
  int64_t columns_;
  Tensor panels_;
  Tensor bias_;
};

}  // namespace cntk::cpu
