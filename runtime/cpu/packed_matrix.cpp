#include "cpu/packed_matrix.h"

#include <algorithm>
#include "base/error.h"

namespace cntk::cpu {

PackedMatrix::PackedMatrix(const Tensor& weights, const Tensor& bias)
    : ops_(&vector_ops()),
      depth_(weights.extents()[0]),
      columns_(weights.extents()[1]),
      panels_(DType::f32, {depth_, round_up(columns_, ops_->lanes)}),
      bias_(Tensor::filled(DType::f32, {round_up(columns_, ops_->lanes)}, 0)) {
  std::copy_n(bias.data<float>(), columns_, bias_.data<float>());
  auto* next = panels_.data<float>();
  for (int64_t first = 0; first < columns_; first += panel_width()) {
    const int64_t width = std::min(panel_width(), columns_ - first);
    for (int64_t row = 0; row < depth_; ++row) {
      next = std::copy_n(weights.data<float>() + row * columns_ + first, width, next);
      next = std::fill_n(next, round_up(width, ops_->lanes) - width, 0.0F);
    }
  }
}

PackedMatrix::PackedMatrix(int64_t depth, int64_t columns, std::span<const Tensor>& saved)
    : ops_(&vector_ops()), depth_(depth), columns_(columns) {
  const size_t row_bytes = round_up(columns, ops_->lanes) * sizeof(float);
  if (saved.size() < 2 || saved[0].bytes() != depth * row_bytes || saved[1].bytes() != row_bytes)
    fail("the packed weights are damaged");
  panels_ = saved[0];
  bias_ = saved[1];
  saved = saved.subspan(2);
}

void PackedMatrix::multiply(const Operands& operands, int64_t first, int64_t last) const {
  // A slice of a panel and of the operand's rows stay in the second-level cache while they meet.
  constexpr int64_t kMaxSliceDepth = 512;
  const int64_t slice_depth = ceil_div(depth_, ceil_div(depth_, kMaxSliceDepth));
  for (int64_t top = 0; top < depth_; top += slice_depth) {
    for (int64_t column = first * panel_width(); column < std::min(last * panel_width(), columns_);
         column += panel_width()) {
      const int64_t width = std::min(panel_width(), columns_ - column);
      const float* addend = top > 0 ? operands.result : operands.residual;
      ops_->multiply({.a = operands.x + top,
                      .a_stride = operands.x_stride,
                      .b = panels_.data<float>() + column * depth_ + top * round_up(width, ops_->lanes),
                      .c = operands.result + column,
                      .c_stride = operands.result_stride,
                      .rows = operands.rows,
                      .depth = std::min(slice_depth, depth_ - top),
                      .columns = width,
                      .bias = top > 0 ? nullptr : bias_.data<float>() + column,
                      .addend = addend != nullptr ? addend + column : nullptr,
                      .relu = operands.relu && top + slice_depth >= depth_});
    }
  }
}

}  // namespace cntk::cpu
