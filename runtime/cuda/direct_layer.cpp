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
  const int64_t depth = given.size() / columns;
  const int64_t input_stride = layer.is(op::dense) ? columns : 1;
  const int64_t column_stride = layer.is(op::dense) ? 1 : depth;
  const Tensor packed(given.dtype(), {round_up(columns, 16), round_up(depth, 32)});
  auto* next = packed.data<uint16_t>();
  for (int64_t left = 0; left < columns; left += 16) {
    for (int64_t first = 0; first < depth; first += 32) {
      for (int64_t i = 0; i < 16; ++i) {
        // In this order, each lane ends with four neighbouring columns.
        const int64_t column = left + i % 8 / 2 * 4 + i / 8 * 2 + i % 2;
        for (int64_t input = first; input < first + 32; ++input)
          *next++ = column < columns && input < depth
                        ? given.data<uint16_t>()[input * input_stride + column * column_stride]
                        : 0;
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
                rows / 8, columns / 16, parts, std::gcd(problem.channels, 8), std::gcd(problem.columns, 4),
                problem.has_windows, activation_code(layer), direct_layer_text);
}

Launch DirectLayer::launch(const Gpu& gpu, CudaStream& stream, const LayerProblem& problem, const void* weights) const {
  Layer layer{.weights = weights,
              .rows = static_cast<int>(problem.rows),
              .columns = static_cast<int>(problem.columns),
              .depth = static_cast<int>(problem.depth()),
              .across = problem.across,
              .down = problem.down,
              .tiles_across = Divisor(ceil_div(problem.columns, columns)),
              .channels = Divisor(problem.channels),
              .taps_across = Divisor(problem.across.taps),
              .positions_across = Divisor(problem.across.positions),
              .positions_down = Divisor(problem.down.positions)};
  const int64_t warps = std::max<int64_t>(parts, 4);
  const Grid grid{ceil_div(tiles(problem) * parts, warps), static_cast<int>(32 * warps)};
  return {[layer, grid, &stream, function = gpu.function(source(problem))](const Buffers& buffers) mutable {
    layer.inputs = buffers.in(0);
    layer.bias = buffers.in(kBias);
    layer.residual = buffers.input_count > kResidual ? buffers.in(kResidual) : nullptr;
    layer.out = buffers.out();
    void* argument = &layer;
    stream.launch(function, grid, &argument);
  }};
}

}  // namespace cntk::cuda
