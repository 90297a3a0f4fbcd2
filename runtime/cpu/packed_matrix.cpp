#include "cpu/packed_matrix.h"

#include <algorithm>

#include "base/error.h"

namespace cntk::cpu {

void Panels::pack(const float* matrix, int64_t row_stride, int64_t column_stride, int64_t first, int64_t count) const {
  const ProductOps& ops = product_ops();
  const int64_t lanes = vector_ops().lanes;
  const int64_t last = first + std::min(count, columns - first);
  // A few rows at a time, so that each part of the matrix is read once.
  constexpr int64_t kRows = 64;
  for (int64_t top = 0; top < depth; top += kRows) {
    const int64_t rows = std::min(kRows, depth - top);
    for (int64_t begin = first, end = 0; begin < last; begin = end) {
      const int64_t panel = begin - begin % ops.panel_width;
      const int64_t stride = round_up(std::min(ops.panel_width, columns - panel), lanes);
      end = std::min(last, panel + ops.panel_width);
      const float* from = matrix + top * row_stride + (begin - first) * column_stride;
      float* to = data + panel * depth + top * stride + begin - panel;
      for (int64_t row = 0; end == columns && row < rows; ++row)
        std::fill_n(to + row * stride + end - begin, panel + stride - end, 0.0F);
      if (column_stride == 1) {
        ops.copy(from, row_stride, to, stride, rows, end - begin);
      } else {
        ops.transpose(from, column_stride, to, stride, end - begin, rows);
      }
    }
  }
}

void Panels::multiply(const Operands& operands, int64_t first, int64_t last) const {
  static const ProductOps& ops = product_ops();
  static const int64_t lanes = vector_ops().lanes;
  // A slice of a panel and of the operand's rows stay in the second-level cache while they meet.
  // It is several whole taps, or a part of one.
  constexpr int64_t kMaxSliceDepth = 512;
  const int64_t used = std::min(depth, operands.depth_limit);
  const int64_t run = operands.taps != nullptr ? depth / operands.x_stride : used;
  const int64_t begin = first * ops.panel_width;
  const int64_t end = std::min(last * ops.panel_width, columns);
  const auto slice_at = [&](int64_t column, int64_t top) {
    return data + column * depth + top * round_up(std::min(ops.panel_width, columns - column), lanes);
  };
  for (int64_t top = 0, bottom = 0; top < used; top = bottom) {
    const int64_t slice_run = std::min(ceil_div(run, ceil_div(run, kMaxSliceDepth)), run - top % run);
    const int64_t taps = std::clamp<int64_t>(kMaxSliceDepth / run, 1, ceil_div(used - top, run));
    bottom = top + taps * slice_run;
    const float* addend = top > 0 ? operands.result : operands.residual;
    for (int64_t column = begin; column < end; column += ops.panel_width) {
      const int64_t next = column + ops.panel_width;
      ops.multiply({.a = operands.taps == nullptr ? operands.x + top : nullptr,
                    .taps = operands.taps != nullptr ? operands.taps + top / run : nullptr,
                    .a_stride = operands.x_stride,
                    .tap_count = taps,
                    .tap_offset = top % run,
                    .b = slice_at(column, top),
                    .c = operands.result + column,
                    .c_stride = operands.result_stride,
                    .rows = operands.rows,
                    .depth = slice_run,
                    .columns = std::min(ops.panel_width, columns - column),
                    .bias = top == 0 && bias != nullptr ? bias + column : nullptr,
                    .addend = addend != nullptr ? addend + column : nullptr,
                    .activation = bottom == used ? operands.activation : Activation{},
                    .next_b = next < end ? slice_at(next, top) : slice_at(begin, bottom % used)});
    }
  }
}

PackedMatrix::PackedMatrix(const Tensor& weights, const Tensor& bias, bool transposed) {
  const int64_t columns = weights.extents()[transposed ? 0 : 1];
  const int64_t depth = weights.size() / columns;
  elements_ = Tensor(DType::f32, {Panels::floats_for(depth, columns)});
  bias_ = Tensor::filled(DType::f32, {Panels::floats_for(1, columns)}, 0);
  std::copy_n(bias.data<float>(), columns, bias_.data<float>());
  panels_ = {elements_.data<float>(), depth, columns, bias_.data<float>()};
  panels_.pack(weights.data<float>(), transposed ? 1 : columns, transposed ? depth : 1);
}

PackedMatrix::PackedMatrix(int64_t depth, int64_t columns, std::span<const Tensor>& saved) {
  const size_t row_bytes = Panels::floats_for(1, columns) * sizeof(float);
  if (saved.size() < 2 || saved[0].bytes() != depth * row_bytes || saved[1].bytes() != row_bytes)
    fail("the packed weights are damaged");
  elements_ = saved[0];
  bias_ = saved[1];
  panels_ = {elements_.data<float>(), depth, columns, bias_.data<float>()};
  saved = saved.subspan(2);
}

}  // namespace cntk::cpu
