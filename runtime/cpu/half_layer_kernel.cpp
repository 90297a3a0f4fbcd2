#include <algorithm>

#include "base/error.h"
#include "cpu/kernels.h"
#include "cpu/tiled_product.h"
#include "ops/leaves.h"
#include "ops/products.h"

namespace cntk::cpu {
namespace {

class HalfLayerKernel final : public Kernel {
 public:
  HalfLayerKernel(const Node& node, const TileUnit& unit)
      : node_(node), product_(unit, node), activation_(activation_of(node)) {
    const Tensor& bias = *constant_of(node.input(kBias));
    bias_ = Tensor::filled(DType::f32, {round_up(bias.size(), TiledProduct::kPanel)}, 0);
    std::copy_n(bias.data<float>(), bias.size(), bias_.data<float>());
  }

  void prepare(std::span<const Tensor> saved) override {
    if (saved.empty()) {
      if (const Tensor& weights = *constant_of(node_.input(kWeights)); weights.storage()) pack(weights);
      return;
    }
    if (saved[0].bytes() != product_.packed_bytes()) fail("the packed weights are damaged");
    panels_ = saved[0];
  }

  void pack(const Tensor& weights) override { panels_ = product_.packed(weights); }
  std::vector<Tensor> packed() const override { return {panels_}; }

  Launch bind(const Call& call, Stream& stream) const override {
    const bool has_residual = call.in.size() > kResidual;
    return product_.bind(call, stream, panels_,
                         [this, has_residual, columns = call.out[0].back()](const Buffers& buffers) {
                           return Epilogue{.bias = bias_.data<float>(),
                                           .addend = has_residual ? buffers.in(kResidual) : nullptr,
                                           .addend_type = has_residual ? node_.input(kResidual).dtype() : DType::f32,
                                           .activation = activation_,
                                           .result = buffers.out(),
                                           .result_type = node_.types()[0].dtype,
                                           .columns = columns};
                         });
  }

 private:
  const Node& node_;
  TiledProduct product_;
  Activation activation_;
  Tensor bias_, panels_;
};

}  // namespace

bool accepts_half_layer(const Node& node) { return accepts_layer(node) && node.input(kWeights).dtype() == DType::bf16; }

std::unique_ptr<Kernel> compile_half_layer(const Node& node, const TileUnit& unit) {
  return std::make_unique<HalfLayerKernel>(node, unit);
}

}  // namespace cntk::cpu
