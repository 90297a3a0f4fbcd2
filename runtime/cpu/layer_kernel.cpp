#include <algorithm>

#include "cpu/kernels.h"
#include "cpu/packed_matrix.h"
#include "cpu/product_grid.h"
#include "cpu/stream.h"
#include "cpu/window_taps.h"
#include "ops/leaves.h"
#include "ops/products.h"

namespace cntk::cpu {
namespace {

constexpr int64_t kBlockRows = 192;

class LayerKernel final : public Kernel {
 public:
  explicit LayerKernel(const Node& node)
      : node_(node), has_residual_(node.inputs().size() > kResidual), activation_(activation_of(node)) {}

  void prepare(std::span<const Tensor> saved) override {
    const Tensor& weights = *constant_of(node_.input(kWeights));
    const int64_t columns = constant_of(node_.input(kBias))->size();
    if (!saved.empty()) {
      weights_.emplace(weights.size() / columns, columns, saved);
    } else if (weights.storage()) {
      pack(weights);
    }
  }

  void pack(const Tensor& weights) override {
    weights_.emplace(weights, *constant_of(node_.input(kBias)), node_.is(op::conv_last));
  }

  std::vector<Tensor> packed() const override {
    std::vector<Tensor> saved;
    weights_->save(saved);
    return saved;
  }

  Launch bind(const Call& call, Stream& stream) const override {
    ThreadPool& pool = CpuStream::pool_of(stream);
    const int64_t depth = weights_->depth();
    const int64_t rows = element_count(call.out[0]) / weights_->columns();
    // With few rows, reading the weights is the cost.
    constexpr int64_t kRowsThatHideReading = 4;
    const ProductGrid grid(pool.members_for(std::max(rows, kRowsThatHideReading) * depth * weights_->columns() / 8),
                           rows, weights_->panels(), kBlockRows);
    if (is_pointwise(call)) {
      return {[=, this, &pool](const Buffers& buffers) {
        grid.run(pool, [&](const ProductGrid::Block& block) {
          multiply(buffers, block, {.x = buffers.in<float>(0) + block.first_row * depth, .x_stride = depth});
        });
      }};
    }
    const WindowTaps window(call);
    const int64_t table_size = kBlockRows * window.count();
    return {[=, this, &pool, zeros = std::vector<float>(call.in[0].back())](const Buffers& buffers) {
              grid.run(pool, [&](const ProductGrid::Block& block) {
                const float** taps = static_cast<const float**>(buffers.scratch) + block.member * table_size;
                window.find(buffers.in<float>(0), zeros.data(), block.first_row, block.rows, taps);
                multiply(buffers, block, {.x_stride = window.count(), .taps = taps});
              });
            },
            grid.members() * table_size * sizeof(float*)};
  }

 private:
  void multiply(const Buffers& buffers, const ProductGrid::Block& block, Panels::Operands operands) const {
    const int64_t start = block.first_row * weights_->columns();
    operands.result = buffers.out<float>() + start;
    operands.result_stride = weights_->columns();
    operands.rows = block.rows;
    operands.residual = has_residual_ ? buffers.in<float>(kResidual) + start : nullptr;
    operands.activation = activation_;
    weights_->multiply(operands, block.first_panel, block.last_panel);
  }

  const Node& node_;
  std::optional<PackedMatrix> weights_;
  bool has_residual_;
  Activation activation_;
};

/// ConvLast with a group for each channel.
class DepthwiseKernel final : public Kernel {
 public:
  explicit DepthwiseKernel(const Node& node) : activation_(activation_of(node)) {
    const Tensor& given = *constant_of(node.input(kWeights));
    const int64_t channels = given.extents()[0];
    const int64_t taps = given.size() / channels;
    weights_ = Tensor(DType::f32, {taps, channels});
    product_ops().transpose(given.data<float>(), taps, weights_.data<float>(), channels, channels, taps);
  }

  Launch bind(const Call& call, Stream& stream) const override {
    constexpr int64_t kPixels = 64;
    ThreadPool& pool = CpuStream::pool_of(stream);
    const int64_t channels = call.out[0].back();
    const int64_t pixels = element_count(call.out[0]) / channels;
    const bool has_residual = call.in.size() > kResidual;
    const ProductGrid grid(pool.members_for(pixels * weights_.size() / 4), pixels, 1, kPixels);
    const WindowTaps window(call);
    return {
        [=, this, &pool, zeros = std::vector<float>(channels)](const Buffers& buffers) {
          grid.run(pool, [&](const ProductGrid::Block& block) {
            const float** taps = static_cast<const float**>(buffers.scratch) + block.member * kPixels * window.count();
            window.find(buffers.in<float>(0), zeros.data(), block.first_row, block.rows, taps);
            const int64_t start = block.first_row * channels;
            product_ops().depthwise({taps, weights_.data<float>(), buffers.in<float>(kBias),
                                     has_residual ? buffers.in<float>(kResidual) + start : nullptr,
                                     buffers.out<float>() + start, block.rows, window.count(), channels, activation_});
          });
        },
        grid.members() * kPixels * window.count() * sizeof(float*)};
  }

 private:
  Tensor weights_;  // [taps, channels]
  Activation activation_;
};

bool has_constant_parameters(const Node& node) {
  return (node.is(op::dense) || node.is(op::conv_last)) && !node.attributes().flag("transposed") &&
         node.input(kWeights).is(op::constant) && node.input(kBias).is(op::constant);
}

}  // namespace

bool accepts_layer(const Node& node) {
  return has_constant_parameters(node) && node.attributes().integer_or("groups", 1) == 1;
}

std::unique_ptr<Kernel> compile_layer(const Node& node) { return std::make_unique<LayerKernel>(node); }

bool accepts_depthwise(const Node& node) {
  return has_constant_parameters(node) && node.is(op::conv_last) && node.input(kWeights).dim(-1) == 1 &&
         node.input(kWeights).dim(0) == node.attributes().integer("groups");
}

std::unique_ptr<Kernel> compile_depthwise(const Node& node) { return std::make_unique<DepthwiseKernel>(node); }

}  // namespace cntk::cpu
