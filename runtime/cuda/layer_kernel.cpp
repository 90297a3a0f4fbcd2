// Dense layers and convolutions as an implicit GEMM with a fused epilogue.
//
// The libraries fuse few activations, start late after the kernel ahead, and take seconds to choose their engines.
// The way is chosen by estimate rather than by trial, so that a new size costs no more than a known one.

#include <algorithm>
#include <variant>

#include "cuda/gemm_mma.h"
#include "cuda/gemm_sm90_tma.h"
#include "cuda/kernels.h"
#include "ops/conv_pool.h"
#include "ops/leaves.h"
#include "ops/matmul.h"

namespace cntk::cuda {
namespace {

bool has_constant_parameters(const Node& layer) {
  return layer.input(kWeights).is(op::constant) && layer.input(kBias).is(op::constant);
}

/// For large and regular products with nothing to fuse, and for those that the ring can't take. The limits are about
/// where the times cross on an H100.
bool suits_library(const LayerProblem& problem, bool has_ring) {
  const bool is_dense = problem.node->is(op::dense);
  const bool is_regular = (problem.channels | problem.columns) % 8 == 0 && (is_dense || problem.channels >= 64);
  const double products = static_cast<double>(problem.rows) * static_cast<double>(problem.columns * problem.depth());
  if (!has_ring) return is_regular && products >= (is_dense ? 1.5e8 : 3e8);
  // The library fuses only ReLU. After so long a sum, a pass for another activation costs less than the ring loses.
  constexpr int64_t kDeep = 2048;
  return is_dense && products >= 2.2e9 &&
         (activation_of(*problem.node).value_or(Fn::relu) == Fn::relu || problem.depth() >= kDeep);
}

class LayerKernel final : public Kernel {
 public:
  LayerKernel(const Gpu& gpu, const Node& node) : gpu_(gpu), node_(node) {}

  Launch bind(const Call& call, Stream& any_stream) const override {
    CudaStream& stream = CudaStream::of(any_stream);
    const LayerProblem problem(call);
    const Way way = element_count(call.in[0]) == 0 ? Way{} : way_for(problem);
    if (const auto* ring = std::get_if<GemmSm90Tma>(&way)) return ring->launch(gpu_, stream, problem);
    if (std::holds_alternative<std::monostate>(way)) return library().bind(call, stream);
    if (has_constant_parameters(node_)) std::call_once(packing_, [&] { pack_once(problem, stream); });
    return std::get<GemmMma>(way).launch(gpu_, stream, problem, packed_.get());
  }

  bool foresee(const Call& call, Stream& stream) const override {
    if (element_count(call.in[0]) == 0) return true;
    LayerProblem problem(call);
    const bool serves_twins = std::holds_alternative<std::monostate>(way_for(problem))
                                  ? library().foresee(call, stream)
                                  : bind(call, stream).serves_twins;
    if (is_static(node_.types()[0].shape)) return serves_twins;
    // Some tiles suit only a narrow range of rows, which a sample of sizes may miss.
    constexpr int64_t kSteps = 12;
    const int64_t end = 2 * problem.rows;
    for (Way last = way_for(problem); problem.rows < end; problem.rows += ceil_div(problem.rows, kSteps)) {
      const Way way = way_for(problem);
      if (std::exchange(last, way) == way) continue;
      if (const auto* ring = std::get_if<GemmSm90Tma>(&way)) gpu_.function(ring->source(node_));
      if (const auto* direct = std::get_if<GemmMma>(&way)) gpu_.function(direct->source(problem));
    }
    return serves_twins;
  }

 private:
  /// Nothing, if a library is faster.
  using Way = std::variant<std::monostate, GemmMma, GemmSm90Tma>;

  Way way_for(const LayerProblem& problem) const {
    const Chip& chip = gpu_.chip;
    const bool has_ring = has_constant_parameters(node_) && GemmSm90Tma::takes(problem, chip);
    if (!problem.fits_in_32_bits || suits_library(problem, has_ring)) return {};
    const GemmMma direct = GemmMma::best_for(problem, chip);
    const GemmSm90Tma ring = GemmSm90Tma::best_for(problem, chip);
    // Large weights, and those of a decoder, are not worth a second copy.
    constexpr int64_t kMostPacked = 8 << 20;
    if (has_ring && (problem.columns * problem.depth() > kMostPacked || node_.attributes().flag("transpose_b") ||
                     ring.microseconds(problem, chip) < direct.microseconds(problem, chip)))
      return ring;
    return direct;
  }

  void pack_once(const LayerProblem& problem, CudaStream& stream) const {
    const Launch packing = GemmMma::packing(gpu_, stream, problem);
    const std::shared_ptr<std::byte> weights = gpu_.upload(*constant_of(node_.input(kWeights)));
    packed_ = gpu_.allocate(packing.scratch_bytes);
    const std::array<void*, 2> pointers{nullptr, weights.get()};
    packing.run({pointers.data(), pointers.size(), packed_.get()});
    stream.synchronize();
  }

  const Kernel& library() const {
    std::call_once(opening_,
                   [&] { library_ = (node_.is(op::dense) ? compile_matmul : compile_convolution)(gpu_, node_); });
    return *library_;
  }

  const Gpu& gpu_;
  const Node& node_;
  mutable std::once_flag opening_, packing_;
  mutable std::unique_ptr<Kernel> library_;
  mutable std::shared_ptr<std::byte> packed_;
};

}  // namespace

bool accepts_layer(const Node& node, const Chip& chip) {
  const bool is_convolution = node.is(op::conv_nhwc) && accepts_convolution(node) && node.input(0).rank() <= 4 &&
                              node.attributes().integer("groups") == 1;
  if (!chip.has_wide_products() || (!node.is(op::dense) && !is_convolution) || !is_half(node.input(0).dtype()) ||
      node.input(kBias).dtype() != DType::f32)
    return false;
  if (node.attributes().flag("transposed") && element_count(node.attributes().ints("strides")) != 1) return false;
  // Learned weights are packed in each run. That pays where cuDNN's tiles would be mostly empty.
  constexpr int64_t kMostChannels = 16;
  const Dim& channels = node.input(0).dim(-1);
  return has_constant_parameters(node) ||
         (is_convolution && channels.is_constant() && channels.constant() <= kMostChannels);
}

std::unique_ptr<Kernel> compile_layer(const Gpu& gpu, const Node& node) {
  return std::make_unique<LayerKernel>(gpu, node);
}

}  // namespace cntk::cuda
