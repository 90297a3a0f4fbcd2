// Warp-specialised TMA GEMM: tiling and launch of device/gemm_sm90_tma.cuh.

#include "cuda/gemm_sm90_tma.h"

#include <algorithm>

#include "base/error.h"
#include "cuda/codegen.h"
#include "cuda/embedded.h"
#include "cuda/tensor_map.h"
#include "ops/conv_pool.h"
#include "ops/matmul.h"

namespace cntk::cuda {
namespace {

constexpr int64_t kMostStages = 12;

Sweep sweep_of(const WindowAxis& axis) {
  return {axis.start, axis.start + (axis.positions - 1) * axis.stride - (axis.size - 1), axis.stride};
}

/// The copy engine has few bits for each of a window's numbers.
bool suits_copy_engine(const WindowAxis& axis) {
  const auto [first, last, stride] = sweep_of(axis);
  return std::max(std::abs(first), std::abs(last)) < 128 && stride <= 8 && (axis.taps - 1) * axis.dilation < 256;
}

/// The instruction names each of a thread's sums.
std::string multiply_code(DType type, int64_t columns, bool weights_by_output) {
  std::string places;
  std::string sums;
  for (int64_t i = 0; i < columns / 2; ++i) {
    places += format("{}%{}", i == 0 ? "" : ", ", i);
    sums += format("{}\"+f\"(sums[{}])", i == 0 ? "" : ", ", i);
  }
  return format(R"(CNTK_FN void multiply(float* sums, uint64 inputs, uint64 weights) {{
  asm volatile("wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} {{{2}}}, %{3}, %{4}, 1, 1, 1, 0, {5};" : {6} : "l"(inputs), "l"(weights));
}}
)",
                columns, type == DType::f16 ? "f16" : "bf16", places, columns / 2, columns / 2 + 1,
                weights_by_output ? 0 : 1, sums);
}

}  // namespace

int64_t GemmSm90Tma::shared_bytes() const {
  constexpr int64_t kBarrierBytes = (2 * kMostStages + 2) * 8;
  return stages * (rows() + columns) * depth * 2 + 2 * rows() * (columns * 2 + 16) + kBarrierBytes;
}

GemmSm90Tma GemmSm90Tma::within(int64_t bytes) const {
  GemmSm90Tma fitted{slabs, columns, depth, kMostStages};
  while (fitted.stages > 2 && fitted.shared_bytes() > bytes) --fitted.stages;
  return fitted;
}

bool GemmSm90Tma::takes(const LayerProblem& problem, const Chip& chip) {
  constexpr int kHopper = 90;
  constexpr int64_t kRun = 8;
  const Node& node = *problem.node;
  const DType type = node.types()[0].dtype;
  return chip.architecture == kHopper && is_half(type) && !node.attributes().flag("transposed") &&
         (node.inputs().size() <= kResidual || node.input(kResidual).dtype() == type) && problem.channels % kRun == 0 &&
         problem.columns % kRun == 0 && suits_copy_engine(problem.across) && suits_copy_engine(problem.down);
}

GemmSm90Tma GemmSm90Tma::best_for(const LayerProblem& problem, const Chip& chip) {
  const int64_t depth = problem.channels % 64 == 0 || problem.channels > 96 ? 64 : problem.channels > 16 ? 32 : 16;
  const GemmSm90Tma best = std::ranges::min(
      {GemmSm90Tma{1, 32, depth}, {2, 32, depth}, {1, 64, depth}, {2, 64, depth}, {1, 128, depth}, {2, 128, depth}}, {},
      [&](const GemmSm90Tma& way) { return way.microseconds(problem, chip); });
  // Two blocks with small tiles share a processor, so that the next layer's can begin while this one's runs.
  constexpr int64_t kReservedBytes = 1024;
  return best.within(best.slabs * best.columns <= 64 ? chip.shared_bytes / 2 - kReservedBytes : chip.shared_bytes);
}

double GemmSm90Tma::microseconds(const LayerProblem& problem, const Chip& chip) const {
  const int64_t waves = ceil_div(tiles(problem), chip.processors);
  const int64_t steps = problem.taps() * ceil_div(problem.channels, depth);
  const auto copied = static_cast<double>(steps * (rows() + columns) * std::max<int64_t>(depth, 48));
  const auto results = static_cast<double>(rows() * columns);
  return 2.4 + static_cast<double>(waves) * (0.18 + 2e-5 * copied + 4.9e-5 * results) + 7.9e-5 * results;
}

std::string GemmSm90Tma::source(const Node& layer) const {
  const DType type = layer.types()[0].dtype;
  const bool weights_by_output = LayerProblem::has_weights_by_output(layer);
  return format(R"(using Stored = {};
constexpr int kSlabs = {}, kColumns = {}, kDepth = {}, kStages = {};
constexpr bool kWeightsByOutput = {};
{}{}{})",
                name_of(type), slabs, columns, depth, stages, weights_by_output, activation_code(layer),
                multiply_code(type, columns, weights_by_output), gemm_sm90_tma_text);
}

Launch GemmSm90Tma::launch(const Gpu& gpu, CudaStream& stream, const LayerProblem& problem) const {
  const TmaArguments<void> sizes{.rows = static_cast<int>(problem.rows),
                                 .columns = static_cast<int>(problem.columns),
                                 .channel_blocks = static_cast<int>(ceil_div(problem.channels, depth)),
                                 .has_windows = problem.has_windows ? 1 : 0,
                                 .across = problem.across,
                                 .down = problem.down};
  const int64_t room = gpu.chip.processors * (shared_bytes() * 2 < gpu.chip.shared_bytes ? 2 : 1);
  const Grid grid{std::min(tiles(problem), room), slabs * columns > 128 ? 384 : 288,
                  static_cast<size_t>(shared_bytes())};
  return {[=, *this, &stream, function = gpu.function(source(*problem.node))](const Buffers& buffers) {
            const int64_t channels = problem.channels;
            TmaArguments layer = sizes;
            layer.inputs =
                problem.has_windows
                    ? map_of_windows(buffers.in(0), {channels, problem.across.size, problem.down.size, problem.samples},
                                     sweep_of(problem.across), sweep_of(problem.down), depth, rows())
                    : map_of_boxes(buffers.in(0), {channels, problem.rows}, {depth, rows()});
            const void* weights = buffers.in(kWeights);
            layer.weights =
                LayerProblem::has_weights_by_output(*problem.node)
                    ? map_of_boxes(weights, {channels, problem.taps(), problem.columns}, {depth, 1, columns})
                    : map_of_boxes(weights, {problem.columns, channels}, {std::min<int64_t>(columns, 64), depth});
            layer.bias = buffers.in<float>(kBias);
            layer.residual = buffers.input_count > kResidual ? buffers.in(kResidual) : nullptr;
            layer.out = buffers.out();
            stream.launch_with(function, grid, layer);
          },
          0, true};
}

}  // namespace cntk::cuda
