#include "cuda/decoder_layers.h"

#include <algorithm>

#include "cuda/embedded.h"
#include "cuda/gemm_skinny.h"
#include "cuda/kernels.h"
#include "exec/graph_launch.h"
#include "ops/block_quantized.h"
#include "ops/fused_dense.h"
#include "ops/leaves.h"
#include "ops/matmul.h"
#include "ops/quantized.h"

namespace cntk::cuda {
namespace {

/// The Dense that a BlockQuantizedDense is, once its weights are widened.
NodePtr dense_of(const Node& layer) {
  const Type& x = layer.input(0).type();
  Values inputs{input(x), input({x.dtype, {x.shape.back(), layer.types()[0].shape.back()}}),
                input(layer.input(kBias).type())};
  if (layer.inputs().size() > kQuantizedResidual) inputs.push_back(input(layer.input(kQuantizedResidual).type()));
  Attributes attributes;
  for (const auto& [name, value] : layer.attributes().entries()) {
    if (name == "activation" || name == "storage") attributes.set(name, value);
  }
  return apply(op::dense, inputs, attributes).node;
}

class WideningKernel final : public Kernel {
 public:
  WideningKernel(const Gpu& gpu, const Node& layer)
      : gpu_(gpu), dense_(dense_of(layer)), product_(compile_matmul(gpu, *dense_)) {}

  Launch bind(const Call& call, Stream& any_stream) const override {
    CudaStream& stream = CudaStream::of(any_stream);
    const int64_t depth = call.in[0].back();
    const int64_t columns = call.out[0].back();
    check_fits_in_32_bits(std::max(depth, columns), "rows or columns");
    const BlockWidening sizes{.depth = static_cast<int>(depth),
                              .columns = static_cast<int>(columns),
                              .bits = static_cast<int>(call.attributes().integer("bits")),
                              .block = static_cast<int>(depth / call.in[kBlockScales][1]),
                              .has_zeros = call.in[kBlockZeros].empty() ? 0 : 1};
    const auto bytes =
        static_cast<size_t>(round_up(depth * columns * static_cast<int64_t>(size_of(call.input_type(0))), 256));
    const Launch product = product_->bind(Call(*dense_, call.sizes), stream);
    return {[=, &stream, grid = Grid::covering(element_count(call.in[kWeights])),
             function = gpu_.function(widening_source(call.input_type(0)))](const Buffers& buffers) {
              BlockWidening widening = sizes;
              widening.to = buffers.scratch;
              widening.codes = buffers.in<unsigned>(kWeights);
              widening.scales = buffers.in<float>(kBlockScales);
              widening.zeros = buffers.in<float>(kBlockZeros);
              stream.launch_with(function, grid, widening);
              // What follows the zeros is the residual, if there is one, and the result.
              const size_t inputs = buffers.input_count - (kQuantizedResidual - kResidual);
              const std::array pointers{buffers.pointers[0], buffers.scratch, buffers.pointers[kBias],
                                        buffers.pointers[kQuantizedResidual], buffers.out()};
              product.run({pointers.data(), inputs, static_cast<std::byte*>(buffers.scratch) + bytes});
            },
            bytes + product.scratch_bytes, product.serves_twins};
  }

  bool foresee(const Call& call, Stream& stream) const override {
    gpu_.function(widening_source(call.input_type(0)));
    return product_->foresee(Call(*dense_, call.sizes), stream);
  }

 private:
  const Gpu& gpu_;
  NodePtr dense_;
  std::unique_ptr<Kernel> product_;
};

class DecoderLayerKernel final : public Kernel {
 public:
  DecoderLayerKernel(const Device& device, const Gpu& gpu, const Node& node)
      : gpu_(gpu),
        skinny_(node, gpu.chip),
        for_many_rows_(node.is(op::fused_dense) ? kernel_of_parts(device, node)
                                                : std::make_unique<WideningKernel>(gpu, node)) {}

  Launch bind(const Call& call, Stream& stream) const override {
    const Launch few = skinny_.launch(gpu_, CudaStream::of(stream), call);
    return few.run ? few : for_many_rows_->bind(call, stream);
  }

  bool foresee(const Call& call, Stream& stream) const override {
    if (!is_foreseen_.exchange(true)) skinny_.foresee(gpu_);
    return skinny_.takes(element_count(call.in[0]) / call.in[0].back()) || for_many_rows_->foresee(call, stream);
  }

 private:
  const Gpu& gpu_;
  GemmSkinny skinny_;
  std::unique_ptr<Kernel> for_many_rows_;
  mutable std::atomic<bool> is_foreseen_ = false;
};

}  // namespace

bool accepts_decoder_layer(const Node& node, const Chip& chip) {
  if (node.is(op::fused_dense)) return GemmSkinny(node, chip).takes(1) || node.attributes().has("epsilon");
  return node.is(op::block_quantized_dense) && node.types()[0].dtype != DType::f64 &&
         node.input(kBias).is(op::constant);
}

std::unique_ptr<Kernel> compile_decoder_layer(const Device& device, const Gpu& gpu, const Node& node) {
  return std::make_unique<DecoderLayerKernel>(device, gpu, node);
}

std::string widening_source(DType type) { return format("using T = {};\n{}", name_of(type), widen_blocks_text); }

}  // namespace cntk::cuda
