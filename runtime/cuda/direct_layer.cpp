#include "cuda/direct_layer.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/error.h"
#include "cuda/codegen.h"
#include "cuda/embedded.h"
#include "ops/leaves.h"
#include "ops/products.h"

namespace cntk::cuda {
namespace {

// As in device/direct_layer.cuh.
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
int64_t channels_read(const Node& layer) {
  const Extents& weights = constant_of(layer.input(kWeights))->extents();
  if (layer.is(op::dense)) return weights[0];
  constexpr int64_t kFewestTaps = 16;
  return weights.back() == 3 && element_count(layer.attributes().ints("kernel")) >= kFewestTaps ? 4 : weights.back();
}

}  // namespace

DirectLayer DirectLayer::best_for(const LayerProblem& problem, const Chip& chip) {
  return std::ranges::min({DirectLayer{16, 16, 4}, {16, 16, 8}, {16, 32, 1}, {32, 16, 1}, {32, 32, 1}, {32, 32, 8}}, {},
                          [&](const DirectLayer& way) { return way.microseconds(problem, chip); });
}

double DirectLayer::microseconds(const LayerProblem& problem, const Chip& chip) const {
  const auto warps = static_cast<double>(round_up(ceil_div(tiles(problem) * parts, chip.processors), 4));
  const auto loads = static_cast<double>(ceil_div(problem.depth(), 32 * parts) * (rows + columns));
  return 2.1 + 4.3e-4 * loads + warps * (0.049 + 1.2e-3 * loads);
}

Tensor DirectLayer::packed_weights(const Node& layer) {
  const Tensor& given = *constant_of(layer.input(kWeights));
  const int64_t columns = layer.types()[0].shape.back().constant();
  const bool is_dense = layer.is(op::dense);
  const int64_t channels = is_dense ? given.extents()[0] : given.extents().back();
  const int64_t pitch = channels_read(layer);
  const int64_t depth = given.size() / columns / channels * pitch;
  const int64_t column_stride = is_dense ? 1 : given.size() / columns;
  Ints places(round_up(depth, 32), -1);
  for (int64_t input = 0; input < depth; ++input) {
    if (input % pitch < channels) places[input] = (input / pitch * channels + input % pitch) * (is_dense ? columns : 1);
  }
  const Tensor packed(given.dtype(), {round_up(columns, 16), round_up(depth, 32)});
  auto* next = packed.data<uint16_t>();
  for (int64_t left = 0; left < columns; left += 16) {
    for (int64_t first = 0; first < depth; first += 32) {
      for (int64_t i = 0; i < 16; ++i) {
        // In this order, each lane ends with four neighbouring columns.
        const int64_t column = left + i % 8 / 2 * 4 + i / 8 * 2 + i % 2;
        for (const int64_t place : std::span(places).subspan(first, 32))
          *next++ = column < columns && place >= 0 ? given.data<uint16_t>()[place + column * column_stride] : 0;
      }
    }
  }
  return packed;
}

std::string DirectLayer::source(const LayerProblem& problem) const {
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
                rows / 8, columns / 16, parts, std::gcd(channels_read(layer), 8), std::gcd(problem.columns, 4),
                problem.has_windows, activation_code(layer), direct_layer_text);
}

Launch DirectLayer::launch(const Gpu& gpu, CudaStream& stream, const LayerProblem& problem, const void* weights) const {
  const int64_t channels = channels_read(*problem.node);
  Layer layer{.weights = weights,
              .rows = static_cast<int>(problem.rows),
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
  const int64_t widened = channels == problem.channels ? 0 : problem.samples * problem.down.size * problem.across.size;
  return {[layer, grid, widened, &stream,
           widening = widened > 0 ? gpu.function(std::string(widen_pixels_text)) : Function{},
           function = gpu.function(source(problem))](const Buffers& buffers) mutable {
            if (widened > 0)
              stream.launch_with(widening, Grid::covering(widened), buffers.scratch, buffers.in(0), widened);
            layer.inputs = widened > 0 ? buffers.scratch : buffers.in(0);
            layer.bias = buffers.in(kBias);
            layer.residual = buffers.input_count > kResidual ? buffers.in(kResidual) : nullptr;
            layer.out = buffers.out();
            stream.launch_with(function, grid, layer);
          },
          static_cast<size_t>(widened * channels * 2)};
}

}  // namespace cntk::cuda
