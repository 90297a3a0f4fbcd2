// Dense layers and convolutions as a float32 GEMM with packed weights and a fused epilogue.

#include "cpu/layer_kernel.h"

#include <algorithm>

#include "base/error.h"
#include "cpu/dilated_conv.h"
#include "cpu/indirect_conv.h"
#include "cpu/kernels.h"
#include "cpu/stream.h"
#include "ops/plain_layers.h"

namespace cntk::cpu {
namespace {

constexpr int64_t kBlockRows = 192;

class LayerKernel final : public FloatLayerKernel {
 public:
  explicit LayerKernel(const Node& node)
      : FloatLayerKernel(node, constant_of(node.input(kWeights))->size() / constant_of(node.input(kBias))->size()) {}

  Launch bind(const Call& call, Stream& stream) const override {
    return bind_layer(call, weights(), CpuStream::pool_of(stream));
  }
};

}  // namespace

Launch bind_layer(const Call& call, const Panels& weights, ThreadPool& pool) {
  const SlidingWindow window(call);
  if (is_mostly_padding(window)) return bind_dilated_conv(call, weights, pool);
  const int64_t rows = element_count(call.out[0]) / weights.columns;
  // With few rows, reading the weights is the cost.
  constexpr int64_t kRowsThatHideReading = 4;
  const GemmGrid grid(pool.members_for(std::max(rows, kRowsThatHideReading) * weights.depth * weights.columns / 8),
                      rows, weights.count(), kBlockRows, {});
  const auto multiply = [weights, activation = Activation(activation_of(*call.node))](
                            const Buffers& buffers, const GemmGrid::Block& block, Panels::Operands operands) {
    const int64_t start = block.first_row * weights.columns;
    operands.result = buffers.out<float>() + start;
    operands.result_stride = weights.columns;
    operands.rows = block.rows;
    operands.residual = buffers.input_count > kResidual ? buffers.in<float>(kResidual) + start : nullptr;
    operands.activation = activation;
    weights.multiply(operands, block.first_panel, block.last_panel);
  };
  if (window.is_pointwise()) {
    return {[=, &pool, depth = weights.depth](const Buffers& buffers) {
      grid.run(pool, [&](const GemmGrid::Block& block) {
        multiply(buffers, block, {.x = buffers.in<float>(0) + block.first_row * depth, .x_stride = depth});
      });
    }};
  }
  const IndirectConv reader(window, kBlockRows);
  pool.reserve_scratch(grid.members(), reader.scratch_bytes());
  return {[=, &pool, runs = reader.offsets(taps_in_a_run(call.attributes()))](const Buffers& buffers) {
    grid.run(pool, [&](const GemmGrid::Block& block) {
      void* scratch = pool.scratch_of(block.member);
      multiply(buffers, block, {.origins = reader.find(buffers.in<float>(0), 0, block, scratch), .runs = runs});
    });
  }};
}

PackedLayerKernel::PackedLayerKernel(const Node& node, int64_t column_multiple)
    : node_(node),
      columns_(constant_of(node.input(kBias))->size()),
      column_multiple_(column_multiple),
      bias_(padded(*constant_of(node.input(kBias)), DType::f32)) {}

Tensor PackedLayerKernel::padded(const Tensor& values, DType dtype) const {
  const Tensor result = Tensor::filled(dtype, {round_up(values.size(), column_multiple_)}, 0);
  convert(values.data(), values.dtype(), 1, result.data(), dtype, 1, values.size());
  return result;
}

void PackedLayerKernel::prepare(std::span<const Tensor> saved) {
  if (saved.empty()) {
    if (const Tensor& given = *constant_of(node_.input(kWeights)); given.storage()) pack(given);
    return;
  }
  const std::vector<size_t> bytes = packed_bytes();
  if (!std::ranges::equal(saved.first(std::min(saved.size(), bytes.size())), bytes, {}, &Tensor::bytes))
    fail("the packed weights are damaged");
  parts_.assign(saved.begin(), saved.end());
}

FloatLayerKernel::FloatLayerKernel(const Node& node, int64_t depth)
    : PackedLayerKernel(node, Panels::floats_for(1, 1)), depth_(depth) {}

std::vector<Tensor> FloatLayerKernel::packed_from(const Tensor& weights) const {
  const Tensor elements(DType::f32, {depth_, padded_columns()});
  const bool by_columns = node().is(op::conv_nhwc);
  Panels{elements.data<float>(), depth_, columns()}.pack(weights.data<float>(), by_columns ? 1 : columns(),
                                                         by_columns ? depth_ : 1);
  return {elements};
}

bool accepts_layer(const Node& node) { return is_plain_layer(node); }

std::unique_ptr<Kernel> compile_layer(const Node& node) { return std::make_unique<LayerKernel>(node); }

}  // namespace cntk::cpu
