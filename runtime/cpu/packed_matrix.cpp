#include "cpu/packed_matrix.h"

#include <algorithm>

#include "cpu/vector_copy.h"

namespace cntk::cpu {

void Panels::pack(const float* matrix, int64_t row_stride, int64_t column_stride, int64_t first, int64_t count) const {
  const GemmOps& ops = gemm_ops();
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
        copy_ops().copy(from, row_stride, to, stride, rows, end - begin);
      } else {
        copy_ops().transpose(from, column_stride, to, stride, end - begin, rows);
      }
    }
  }
}

float* Panels::slice_at(int64_t column, int64_t top) const {
  static const int64_t widest = width();
  return data + column * depth + top * (columns - column >= widest ? widest : floats_for(1, columns - column));
}

void Panels::multiply(const Operands& operands, int64_t first, int64_t last) const {
  static const GemmOps& ops = gemm_ops();
  // A slice of a panel and of the operand's rows stay in the second-level cache while they meet.
  // It is several whole runs, or a part of one.
  constexpr int64_t kMaxSliceDepth = 512;
  const int64_t used = std::min(depth, operands.depth_limit);
  const std::span<const int64_t> runs = operands.runs.empty() ? kOneRun : operands.runs;
  const int64_t run = used / std::ssize(runs);
  const int64_t panels = last - first;
  const int64_t begin = (operands.backwards ? last - 1 : first) * ops.panel_width;
  const int64_t step = operands.backwards ? -ops.panel_width : ops.panel_width;
  for (int64_t top = 0, bottom = 0; top < used; top = bottom) {
    const int64_t slice_run = std::min(ceil_div(run, ceil_div(run, kMaxSliceDepth)), run - top % run);
    const int64_t slice_runs = std::clamp<int64_t>(kMaxSliceDepth / run, 1, ceil_div(used - top, run));
    bottom = top + slice_runs * slice_run;
    const float* addend = top > 0 ? operands.result : operands.residual;
    GemmTile tile{.a = operands.x,
                  .a_stride = operands.x_stride,
                  .origins = operands.origins,
                  .runs = runs.subspan(top / run, slice_runs),
                  .skipped = operands.skipped + top % run,
                  .c_stride = operands.result_stride,
                  .rows = operands.rows,
                  .depth = slice_run,
                  .activation = bottom == used ? operands.activation : Activation{}};
    for (int64_t done = 0, column = begin; done < panels; ++done, column += step) {
      tile.b = slice_at(column, top);
      tile.c = operands.result + column;
      tile.columns = std::min(ops.panel_width, columns - column);
      tile.bias = top == 0 && bias != nullptr ? bias + column : nullptr;
      tile.addend = addend != nullptr ? addend + column : nullptr;
      tile.next_b = done + 1 < panels ? slice_at(column + step, top) : slice_at(begin, bottom < used ? bottom : 0);
      ops.multiply(tile);
    }
  }
}

}  // namespace cntk::cpu
