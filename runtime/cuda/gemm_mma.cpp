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

// As in device/gemm_mma.cuh.
struct Divisor {
  explicit Divisor(int64_t number) : size(number), shift(31 + std::bit_width(size - 1)) {
    factor = ceil_div(int64_t{1} << shift, number);
  }

  unsigned size, factor{}, shift;
};
struct Layer {
  const void* inputs;
  const void* weights;
  const void* bias;
  const void* residual;
  void* out;
  int rows, columns, depth;
  LayerProblem::Axis across, down;
  Divisor tiles_across, channels, taps_across, positions_across, positions_down;
};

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
  // As in device/pack_weights.cuh. A transposed convolution has the layout of a Dense, and its taps go backwards.
  Ints numbers{size, problem.columns, taps, problem.channels, pitch};
  if (problem.node->is(op::conv_nhwc) && !problem.node->attributes().flag("transposed")) {
    numbers.insert(numbers.end(), {0, problem.depth(), problem.channels, 1});
  } else {
    numbers.insert(numbers.end(), {(taps - 1) * problem.columns, 1, -problem.columns, taps * problem.columns});
  }
  std::array<int, 9> weights{};
  std::ranges::copy(numbers, weights.begin());
  return {[=, &stream, function = gpu.function(std::string(pack_weights_text))](const Buffers& buffers) {
            stream.launch_with(function, Grid::covering(size), buffers.scratch, buffers.in(kWeights), weights);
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
  Layer layer{.rows = static_cast<int>(problem.rows),
              .columns = static_cast<int>(problem.columns),
              .depth = static_cast<int>(problem.taps() * channels),
              .across = problem.across,
              .down = problem.down,
              .tiles_across = Divisor(ceil_div(problem.columns, columns)),
              .channels = Divisor(channels),
              .taps_across = Divisor(problem.across.taps),
              .positions_across = Divisor(problem.across.positions),
              .positions_down = Divisor(problem.down.positions)};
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
            layer.bias = buffers.in(kBias);
            layer.residual = buffers.input_count > kResidual ? buffers.in(kResidual) : nullptr;
            layer.out = buffers.out();
            stream.launch_with(function, grid, layer);
          },
          pack.scratch_bytes + widen.bytes()};
}

}  // namespace cntk::cuda
