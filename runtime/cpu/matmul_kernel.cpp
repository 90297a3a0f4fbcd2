// Batched GEMM with packing on the fly.
//
// Products of two computed matrices. Each thread packs a panel of the right one just before it uses it, so nothing has
// to be prepared for a new number of rows.

#include <algorithm>

#include "cpu/gemm_grid.h"
#include "cpu/kernels.h"
#include "cpu/packed_matrix.h"
#include "cpu/stream.h"
#include "ops/matmul.h"
#include "ops/training.h"

namespace cntk::cpu {
namespace {

// A block of the left operand stays in the second-level cache while the panels pass.
constexpr int64_t kBlockRows = 384;
constexpr int64_t kBlockDepth = 320;

class Product {
 public:
  explicit Product(const Call& call)
      : transposes_a_(call.attributes().flag("transpose_a")),
        transposes_b_(call.attributes().flag("transpose_b")),
        columns_(call.out[0].back()),
        rows_(element_count(call.out[0]) / columns_),
        depth_(element_count(call.in[0]) / rows_) {}

  Launch launch(ThreadPool& pool) const {
    if (depth_ == 0)
      return {[size = rows_ * columns_](const Buffers& buffers) { std::fill_n(buffers.out<float>(), size, 0.0F); }};
    // With few rows, packing is the cost.
    constexpr int64_t kRowsThatHidePacking = 8;
    const GemmGrid grid(pool.members_for(std::max(rows_, kRowsThatHidePacking) * depth_ * columns_ / 16), rows_,
                        ceil_div(columns_, Panels::width()), kBlockRows, {.prepares_rows = transposes_a_});
    const int64_t floats = kBlockDepth * (Panels::width() + (transposes_a_ ? kBlockRows : 0));
    pool.reserve_scratch(grid.members(), floats * sizeof(float));
    return {[*this, grid, &pool](const Buffers& buffers) {
      grid.run(pool, [&](const GemmGrid::Block& block) { run(buffers, block, pool.scratch_of<float>(block.member)); });
    }};
  }

 private:
  void run(const Buffers& buffers, const GemmGrid::Block& block, float* scratch) const {
    const int64_t step = ceil_div(depth_, ceil_div(depth_, kBlockDepth));
    const int64_t row_stride = transposes_b_ ? 1 : columns_;
    const int64_t column_stride = transposes_b_ ? depth_ : 1;
    for (int64_t top = 0; top < depth_; top += step) {
      const int64_t depth = std::min(step, depth_ - top);
      const float* a = buffers.in<float>(0) + block.first_row * depth_ + top;
      if (transposes_a_) {
        float* turned = scratch + kBlockDepth * Panels::width();
        gemm_ops().transpose(buffers.in<float>(0) + top * rows_ + block.first_row, rows_, turned, depth, depth,
                             block.rows);
        a = turned;
      }
      for (int64_t index = block.first_panel; index < block.last_panel; ++index) {
        const int64_t column = index * Panels::width();
        const Panels panel{scratch, depth, std::min(Panels::width(), columns_ - column)};
        panel.pack(buffers.in<float>(1) + top * row_stride + column * column_stride, row_stride, column_stride);
        float* result = buffers.out<float>() + block.first_row * columns_ + column;
        panel.multiply({a, transposes_a_ ? depth : depth_, result, columns_, block.rows, top > 0 ? result : nullptr}, 0,
                       1);
      }
    }
  }

  bool transposes_a_, transposes_b_;
  int64_t columns_, rows_, depth_;
};

class GemmKernel final : public Kernel {
 public:
  Launch bind(const Call& call, Stream& stream) const override {
    return Product(call).launch(CpuStream::pool_of(stream));
  }
};

}  // namespace

bool accepts_gemm(const Node& node) { return node.is(op::gemm) || (node.is(op::matmul) && node.input(1).rank() == 2); }

std::unique_ptr<Kernel> compile_gemm(const Node& /*node*/) { return std::make_unique<GemmKernel>(); }

}  // namespace cntk::cpu
