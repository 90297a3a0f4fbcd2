// Dense layers and convolutions as a bfloat16 GEMM on AMX.

#include "cpu/gemm_amx.h"
#include "cpu/kernels.h"
#include "cpu/layer_kernel.h"
#include "ops/matmul.h"

namespace cntk::cpu {
namespace {

class HalfLayerKernel final : public PackedLayerKernel {
 public:
  HalfLayerKernel(const Node& node, const AmxUnit& unit)
      : PackedLayerKernel(node, AmxGemm::kPanel), product_(unit, node), activation_(activation_of(node)) {}

  Launch bind(const Call& call, Stream& stream) const override {
    const bool has_residual = call.in.size() > kResidual;
    return product_.bind(call, stream, part(0), [this, has_residual](const Buffers& buffers) {
      return Epilogue{.bias = bias(),
                      .addend = has_residual ? buffers.in(kResidual) : nullptr,
                      .addend_type = has_residual ? node().input(kResidual).dtype() : DType::f32,
                      .activation = activation_,
                      .result = buffers.out(),
                      .result_type = node().types()[0].dtype,
                      .columns = columns()};
    });
  }

 private:
  std::vector<Tensor> packed_from(const Tensor& weights) const override { return {product_.packed(weights)}; }
  std::vector<size_t> packed_bytes() const override { return {product_.packed_bytes()}; }

  AmxGemm product_;
  Activation activation_;
};

}  // namespace

bool accepts_half_layer(const Node& node) { return accepts_layer(node) && node.input(kWeights).dtype() == DType::bf16; }

std::unique_ptr<Kernel> compile_half_layer(const Node& node, const AmxUnit& unit) {
  return std::make_unique<HalfLayerKernel>(node, unit);
}

}  // namespace cntk::cpu
