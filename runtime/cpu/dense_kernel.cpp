#include <algorithm>

#include "cpu/kernels.h"
#include "cpu/packed_matrix.h"
#include "cpu/stream.h"
#include "ops/leaves.h"
#include "ops/products.h"

namespace cntk::cpu {
namespace {

constexpr int64_t kBlockRows = 192;

class DenseKernel final : public Kernel {
 public:
  explicit DenseKernel(const Node& node)
      : node_(node), has_residual_(node.inputs().size() > kResidual), relu_(activation_of(node) == Fn::relu) {
    if (const std::optional<Fn> fn = activation_of(node); fn && !relu_) activation_ = vector_ops().function(*fn);
  }

  void prepare(std::span<const Tensor> saved) override {
    const Tensor& weights = *constant_of(node_.input(kWeights));
    weights_ = saved.empty() ? std::make_unique<PackedMatrix>(weights, *constant_of(node_.input(kBias)))
                             : std::make_unique<PackedMatrix>(weights.extents()[0], weights.extents()[1], saved);
  }

  std::vector<Tensor> packed() const override {
    std::vector<Tensor> saved;
    weights_->save(saved);
    return saved;
  }

  Launch bind(const Call& call, Stream& stream) const override {
    ThreadPool& pool = CpuStream::pool_of(stream);
    const int64_t rows = element_count(call.out[0]) / weights_->columns();
    // With few rows, reading the weights is the cost, so the members share out the columns first.
    constexpr int64_t kRowsThatHideReading = 4;
    constexpr int64_t kRowsWorthSplitting = 48;
    const int members =
        pool.members_for(std::max(rows, kRowsThatHideReading) * weights_->depth() * weights_->columns() / 8);
    const int64_t across =
        std::clamp<int64_t>(members / std::max<int64_t>(rows / kRowsWorthSplitting, 1), 1, weights_->panels());
    const int64_t down = std::min(members / across, rows);
    return {[=, this, &pool](const Buffers& buffers) {
      pool.run(static_cast<int>(down * across), [&](int member) {
        const int64_t part = member % across;
        const int64_t band = member / across;
        const int64_t end = rows * (band + 1) / down;
        for (int64_t row = rows * band / down; row < end; row += kBlockRows) {
          run_block(buffers, row, std::min(kBlockRows, end - row), weights_->panels() * part / across,
                    weights_->panels() * (part + 1) / across);
        }
      });
    }};
  }

 private:
  void run_block(const Buffers& buffers, int64_t first_row, int64_t rows, int64_t first_panel,
                 int64_t last_panel) const {
    const int64_t width = weights_->columns();
    float* result = buffers.out<float>() + first_row * width;
    weights_->multiply({buffers.in<float>(0) + first_row * weights_->depth(), weights_->depth(), result, width, rows,
                        has_residual_ ? buffers.in<float>(kResidual) + first_row * width : nullptr, relu_},
                       first_panel, last_panel);
    if (activation_ == nullptr) return;
    const int64_t first_column = first_panel * weights_->panel_width();
    const int64_t columns = std::min(last_panel * weights_->panel_width(), width) - first_column;
    const bool whole_rows = columns == width;
    for (int64_t row = 0; row < (whole_rows ? 1 : rows); ++row) {
      float* run = result + row * width + first_column;
      activation_(run, run, run, run, whole_rows ? rows * width : columns);
    }
  }

  const Node& node_;
  std::unique_ptr<PackedMatrix> weights_;
  bool has_residual_;
  bool relu_;
  VectorOps::Function activation_ = nullptr;
};

}  // namespace

bool accepts_dense(const Node& node) {
  return node.is(op::dense) && node.input(kWeights).is(op::constant) && node.input(kBias).is(op::constant);
}

std::unique_ptr<Kernel> compile_dense(const Node& node) { return std::make_unique<DenseKernel>(node); }

}  // namespace cntk::cpu
