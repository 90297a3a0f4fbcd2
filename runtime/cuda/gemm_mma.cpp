// Implicit GEMM by mma.sync: tiling and launch of device/gemm_mma.cuh.

#include "cuda/gemm_mma.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/error.h"
#include "cuda/codegen.h"
#include "cuda/embedded.h"
#include "cuda/kernels.h"
#include "cuda/padding.h"
#include "ops/conv_pool.h"
#include "ops/matmul.h"

namespace cntk::cuda {
namespace {

Divisor divisor_of(int64_t number) {
  const auto shift = static_cast<unsigned>(31 + std::bit_width(static_cast<uint64_t>(number - 1)));
  return {static_cast<unsigned>(number), static_cast<unsigned>(ceil_div(int64_t{1} << shift, number)), shift};
}

/// A large window on an image of three colours repays a copy in which each pixel is one access.
int64_t channels_read(const LayerProblem& problem) {
  constexpr int64_t kFewestTaps = 16;
  return problem.channels == 3 && problem.taps() >= kFewestTaps ? 4 : problem.channels;
}

}  // namespace

GemmMma GemmMma::best_for(const LayerProblem& problem, const Chip& chip) {
  return std::ranges::min(
      {GemmMma{16, 16, 1}, {16, 16, 4}, {16, 16, 8}, {16, 32, 1}, {32, 16, 1}, {32, 32, 1}, {32, 32, 8}, {32, 64, 1}},
      {}, [&](const GemmMma& way) { return way.microseconds(problem, chip); });
}

double GemmMma::microseconds(const LayerProblem& problem, const Chip& chip) const {
  const auto warps = static_cast<double>(round_up(ceil_div(tiles(problem) * parts, chip.processors), 4));
  const auto loads = static_cast<double>(ceil_div(problem.depth(), 32 * parts) * (rows + columns));
  // Fewer warps can't hide the waits in a long chain of loads.
  const double fewest_warps = parts == 1 && loads >= 256 ? 8 : 0;
  return 2.1 + 4.3e-4 * loads + std::max(warps, fewest_warps) * (0.049 + 1.2e-3 * loads);
}

Launch GemmMma::packing(const Gpu& gpu, CudaStream& stream, const LayerProblem& problem) {
  const int64_t pitch = channels_read(problem);
  const int64_t taps = problem.taps();
  const int64_t size = round_up(problem.columns, 16) * round_up(taps * pitch, 32);
  check_fits_in_32_bits(size, "weights");
  const auto columns = static_cast<int>(problem.columns);
  WeightPacking packing{.size = static_cast<int>(size),
                        .columns = columns,
                        .taps = static_cast<int>(taps),
                        .channels = static_cast<int>(problem.channels),
                        .pitch = static_cast<int>(pitch)};
  if (LayerProblem::has_weights_by_output(*problem.node)) {
    packing.column_stride = static_cast<int>(problem.depth());
    packing.tap_stride = packing.channels;
    packing.channel_stride = 1;
  } else {
    // A transposed convolution has the layout of a Dense, and its taps go backwards.
    packing.first = (packing.taps - 1) * columns;
    packing.column_stride = 1;
    packing.tap_stride = -columns;
    packing.channel_stride = packing.taps * columns;
  }
  return {[=, &stream, function = gpu.function(std::string(pack_weights_text))](const Buffers& buffers) mutable {
            packing.to = buffers.scratch;
            packing.from = buffers.in(kWeights);
            stream.launch_with(function, Grid::covering(size), packing);
          },
          static_cast<size_t>(size * 2)};
}

std::string GemmMma::source(const LayerProblem& problem) const {
  const Node& layer = *problem.node;
  const DType result = layer.types()[0].dtype;
  return format(R"(using Half = {};
using Residual = {};
using Result = {};
constexpr int kEights = {}, kGroups = {}, kParts = {}, kRun = {}, kResultRun = {};
constexpr bool kHasWindows = {};
{}{})",
                name_of(layer.input(0).dtype()),
                name_of(layer.inputs().size() > kResidual ? layer.input(kResidual).dtype() : result), name_of(result),
                rows / 8, columns / 16, parts, std::gcd(channels_read(problem), 8), std::gcd(problem.columns, 4),
                problem.has_windows, activation_code(layer), gemm_mma_text);
}

Launch GemmMma::launch(const Gpu& gpu, CudaStream& stream, const LayerProblem& problem, const void* packed) const {
  const int64_t channels = channels_read(problem);
  MmaArguments<void, void, void> layer{.rows = static_cast<int>(problem.rows),
                                       .columns = static_cast<int>(problem.columns),
                                       .depth = static_cast<int>(problem.taps() * channels),
                                       .across = problem.across,
                                       .down = problem.down,
                                       .tiles_across = divisor_of(ceil_div(problem.columns, columns)),
                                       .channels = divisor_of(channels),
                                       .taps_across = divisor_of(problem.across.taps),
                                       .positions_across = divisor_of(problem.across.positions),
                                       .positions_down = divisor_of(problem.down.positions)};
  const int64_t warps = std::max<int64_t>(parts, 4);
  const Grid grid{ceil_div(tiles(problem) * parts, warps), static_cast<int>(32 * warps)};
  const int64_t pixels = problem.samples * problem.down.size * problem.across.size;
  const Padding widen(gpu, {pixels, problem.channels}, {pixels, channels});
  const Launch pack = packed == nullptr ? packing(gpu, stream, problem) : Launch{};
  return {[=, &stream, function = gpu.function(source(problem))](const Buffers& buffers) mutable {
            if (pack.run) pack.run(buffers);
            layer.weights = pack.run ? buffers.scratch : packed;
            layer.inputs =
                widen(stream, buffers.pointers[0], static_cast<std::byte*>(buffers.scratch) + pack.scratch_bytes);
            layer.bias = buffers.in<float>(kBias);
            layer.residual = buffers.input_count > kResidual ? buffers.in(kResidual) : nullptr;
            layer.out = buffers.out();
            stream.launch_with(function, grid, layer);
          },
          pack.scratch_bytes + widen.bytes()};
}

}  // namespace cntk::cuda
