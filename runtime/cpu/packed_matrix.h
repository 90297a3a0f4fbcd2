#pragma once

#include "base/tensor.h"
#include "cpu/vector_products.h"

namespace cntk::cpu {

/// A matrix [depth, columns] stored as panels of a few vectors' width, so that a product reads it in order.
/// Unlike oneDNN's, the product takes any number of rows with no preparation: texts, utterances, packed batches of
/// sequences and the shrinking batch of a recurrence have a new one almost every call.
struct Panels {
  struct Operands {
    const float* x;
    int64_t x_stride;
    float* result;
    int64_t result_stride;
    int64_t rows;
    const float* residual = nullptr;  ///< laid out like the result
    Activation activation = {};
    /// In place of x: for each row, `x_stride` addresses of equal runs that make it up.
    const float* const* taps = nullptr;
    /// Stops short of the matrix's last rows.
    int64_t depth_limit = INT64_MAX;
  };

  static int64_t width() { return product_ops().panel_width; }
  static int64_t floats_for(int64_t depth, int64_t columns) { return depth * round_up(columns, vector_ops().lanes); }
  int64_t count() const { return ceil_div(columns, width()); }

  /// Fills up to `count` columns, from `first` on, with those of a matrix of which either stride is 1.
  void pack(const float* matrix, int64_t row_stride, int64_t column_stride, int64_t first = 0,
            int64_t count = INT64_MAX) const;
  /// result = x * matrix + bias + residual, for the columns of panels [first, last).
  void multiply(const Operands& operands, int64_t first, int64_t last) const;

  float* data;
  int64_t depth;
  int64_t columns;
  const float* bias = nullptr;  ///< padded to whole vectors
};

/// Constant weights and their bias, as panels of their own.
class PackedMatrix {
 public:
  /// The weights are [depth, columns], or if `transposed`, [columns, ...].
  PackedMatrix(const Tensor& weights, const Tensor& bias, bool transposed = false);
  /// Takes from the front of `saved` what save() appended for a matrix of this size.
  PackedMatrix(int64_t depth, int64_t columns, std::span<const Tensor>& saved);
  void save(std::vector<Tensor>& saved) const { saved.insert(saved.end(), {elements_, bias_}); }

  int64_t depth() const { return panels_.depth; }
  int64_t columns() const { return panels_.columns; }
  int64_t panels() const { return panels_.count(); }

  void multiply(const Panels::Operands& operands, int64_t first, int64_t last) const {
    panels_.multiply(operands, first, last);
  }

 private:
  Tensor elements_;
  Tensor bias_;
  Panels panels_{};
};

}  // namespace cntk::cpu
