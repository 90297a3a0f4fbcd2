// Batched GEMM with packing on the fly.
//
// Products of two computed matrices. Each thread packs a panel of the right one just before it uses it, so nothing has
// to be prepared for a new number of rows.

#include <algorithm>

#include "cpu/gemm_grid.h"
#include "cpu/kernels.h"
#include "cpu/packed_matrix.h"
#include "cpu/stream.h"
#include "cpu/vector_copy.h"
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
        matrices_(element_count(std::span(call.in[1]).first(call.in[1].size() - 2))),
        rows_(element_count(call.out[0]) / matrices_ / columns_),
        depth_(element_count(call.in[0]) / matrices_ / rows_) {}

  Launch launch(ThreadPool& pool) const {
    if (depth_ == 0)
      return {[size = matrices_ * rows_ * columns_](const Buffers& buffers) {
        std::fill_n(buffers.out<float>(), size, 0.0F);
      }};
    // With few rows, packing is the cost.
    constexpr int64_t kRowsThatHidePacking = 8;
    const int64_t work = std::max(rows_, kRowsThatHidePacking) * depth_ * columns_ / 16;
    // Whole matrices are shared out if that leaves no thread idle for long.
    const bool shares_matrices =
        matrices_ % pool.size() == 0 || matrices_ > 4 * pool.size() || pool.members_for(work) == 1;
    const GemmGrid grid(shares_matrices ? 1 : pool.members_for(work), rows_, ceil_div(columns_, Panels::width()),
                        kBlockRows, {.prepares_rows = transposes_a_});
    const int64_t floats = kBlockDepth * (Panels::width() + (transposes_a_ ? kBlockRows : 0));
    pool.reserve_scratch(pool.members_for(matrices_ * work), floats * sizeof(float));
    const auto teams =
        static_cast<int>(shares_matrices ? std::min<int64_t>(pool.members_for(matrices_ * work), matrices_) : 1);
    return {[*this, grid, teams, &pool](const Buffers& buffers) {
      pool.run(teams, [&](int team) {
        for (int64_t matrix = matrices_ * team / teams; matrix < matrices_ * (team + 1) / teams; ++matrix) {
          grid.run(pool, [&](const GemmGrid::Block& block) {
            run(buffers.in<float>(0) + matrix * rows_ * depth_, buffers.in<float>(1) + matrix * depth_ * columns_,
                buffers.out<float>() + matrix * rows_ * columns_, block, pool.scratch_of<float>(team + block.member));
          });
        }
      });
    }};
  }

 private:
  void run(const float* left, const float* right, float* results, const GemmGrid::Block& block, float* scratch) const {
    const int64_t step = ceil_div(depth_, ceil_div(depth_, kBlockDepth));
    const int64_t row_stride = transposes_b_ ? 1 : columns_;
    const int64_t column_stride = transposes_b_ ? depth_ : 1;
    for (int64_t top = 0; top < depth_; top += step) {
      const int64_t depth = std::min(step, depth_ - top);
      const float* a = left + block.first_row * depth_ + top;
      if (transposes_a_) {
        float* turned = scratch + kBlockDepth * Panels::width();
        copy_ops().transpose(left + top * rows_ + block.first_row, rows_, turned, depth, depth, block.rows);
        a = turned;
      }
      for (int64_t index = block.first_panel; index < block.last_panel; ++index) {
        const int64_t column = index * Panels::width();
        const Panels panel{scratch, depth, std::min(Panels::width(), columns_ - column)};
        panel.pack(right + top * row_stride + column * column_stride, row_stride, column_stride);
        float* result = results + block.first_row * columns_ + column;
        panel.multiply({a, transposes_a_ ? depth : depth_, result, columns_, block.rows, top > 0 ? result : nullptr}, 0,
                       1);
      }
    }
  }

  bool transposes_a_, transposes_b_;
  int64_t columns_, matrices_, rows_, depth_;
};

class GemmKernel final : public Kernel {
 public:
  Launch bind(const Call& call, Stream& stream) const override {
    return Product(call).launch(CpuStream::pool_of(stream));
  }
};

}  // namespace

bool accepts_gemm(const Node& node) { return node.is(op::gemm) || node.is(op::matmul); }

std::unique_ptr<Kernel> compile_gemm(const Node& /*node*/) { return std::make_unique<GemmKernel>(); }

}  // namespace cntk::cpu
