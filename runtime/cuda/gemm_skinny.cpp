// Skinny GEMM: the launch of device/gemm_skinny.cuh.

#include "cuda/gemm_skinny.h"

#include <bit>

#include "base/error.h"
#include "cuda/codegen.h"
#include "cuda/embedded.h"
#include "ops/block_quantized.h"
#include "ops/fused_dense.h"
#include "ops/matmul.h"

namespace cntk::cuda {

GemmSkinny::GemmSkinny(const Node& layer, const Chip& chip)
    : layer_(layer),
      operands_(layer.is(op::fused_dense) ? layer.attributes().dtype("operands") : layer.input(0).dtype()),
      depth_(layer.input(0).dim(-1).constant()),
      block_(layer.attributes().has("bits") ? depth_ / layer.input(kBlockScales).dim(1).constant() : depth_) {
  constexpr int64_t kStep = 32;
  constexpr int64_t kRun = 8;
  constexpr int64_t kDeepest = 1 << 24;
  suits_ = depth_ % kStep == 0 && depth_ <= kDeepest && block_ % kRun == 0 &&
           (chip.has_wide_products() || !is_half(operands_));
}

int64_t GemmSkinny::rounded(int64_t rows) const {
  // Tensor cores take eight rows at once.
  const bool counts_each = layer_.attributes().has("epsilon") || !is_half(operands_);
  return std::max<int64_t>(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(rows))), counts_each ? 1 : 8);
}

bool GemmSkinny::takes(int64_t rows) const {
  // Every block normalises all the rows, in registers.
  constexpr int64_t kMostNormalized = 4096;
  constexpr int64_t kMostRowsNormalized = 4;
  return suits_ && rows <= kMostRows &&
         (!layer_.attributes().has("epsilon") ||
          (rows <= kMostRowsNormalized && rounded(rows) * depth_ <= kMostNormalized));
}

std::string GemmSkinny::source(int64_t rows) const {
  const Attributes& given = layer_.attributes();
  const FusedDenseInputs places(given, layer_.inputs().size());
  const Type& result = layer_.types()[0];
  return format(R"(using X = {};
using Operand = {};
using Residual = {};
using Result = {};
constexpr int kRows = {}, kDepth = {}, kColumns = {}, kLayers = {}, kBits = {}, kBlock = {};
constexpr bool kHasZeros = {}, kNormalizes = {}, kCentered = {};
{}{})",
                name_of(layer_.input(0).dtype()), name_of(operands_), name_of(layer_.input(places.residual).dtype()),
                name_of(result.dtype), rounded(rows), depth_, result.shape.back().constant(), places.gate != 0 ? 2 : 1,
                given.integer_or("bits", 0), block_, given.has("bits") && layer_.input(kBlockZeros).rank() > 0,
                places.scale != 0, given.flag("centered"), activation_code(layer_), gemm_skinny_text);
}

void GemmSkinny::foresee(const Gpu& gpu) const {
  for (int64_t rows = 1; takes(rows); rows = rounded(rows) + 1) gpu.function(source(rows));
}

Launch GemmSkinny::launch(const Gpu& gpu, CudaStream& stream, const Call& call) const {
  constexpr int64_t kTileColumns = 16;
  constexpr int kThreads = 256;
  const int64_t rows = element_count(call.in[0]) / depth_;
  if (!takes(rows)) return {};
  using Arguments = SkinnyArguments<void, void, void>;
  const FusedDenseInputs places(call.attributes(), call.in.size());
  const Arguments sizes{.rows = static_cast<int>(rows),
                        .epsilon = static_cast<float>(call.attributes().real_or("epsilon", 0))};
  // A tile of quantised weights is too little to keep a new block's loads going.
  const int64_t most = call.attributes().has("bits") && rows <= kMostRows / 2 ? 2 * gpu.chip.processors : INT32_MAX;
  const int64_t tiles = ceil_div(call.out[0].back(), kTileColumns);
  const Grid grid{ceil_div(tiles, ceil_div(tiles, most)), kThreads};
  return {[=, &stream, function = gpu.function(source(rows))](const Buffers& buffers) {
            const auto matrix = [&](size_t first) {
              const auto setting = [&](size_t role) {
                return role <= places.for_a_layer ? buffers.in<float>(first + role - kWeights) : nullptr;
              };
              return Arguments::Matrix{buffers.in(first), setting(kBias), setting(kBlockScales), setting(kBlockZeros)};
            };
            Arguments layer = sizes;
            layer.x = buffers.in(0);
            layer.matrices[0] = matrix(kWeights);
            if (places.gate != 0) layer.matrices[1] = matrix(places.gate);
            if (places.scale != 0) layer.scale = buffers.in<float>(places.scale);
            if (places.scale != 0) layer.shift = buffers.in<float>(places.scale + 1);
            if (places.residual != 0) layer.residual = buffers.in(places.residual);
            layer.out = buffers.out();
            stream.launch_with(function, grid, layer);
          },
          0, true};
}

}  // namespace cntk::cuda
