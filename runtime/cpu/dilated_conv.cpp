// A convolution whose taps lie far apart, as in atrous pyramid pooling, spends much of its work on the padding. So each
// tap is a product of its own, over just the pixels for which it meets the operand.

#include "cpu/dilated_conv.h"

#include <algorithm>

#include "ops/matmul.h"

namespace cntk::cpu {
namespace {

constexpr int64_t kBlockRows = 192;
constexpr int64_t kSliceDepth = 512;

/// The positions of the result's axis at which a tap meets no padding.
std::pair<int64_t, int64_t> reach_of(const SlidingWindow& window, size_t axis, int64_t tap) {
  const int64_t shift = window.before[axis] - tap * window.dilations[axis];
  const int64_t begin = std::clamp<int64_t>(shift, 0, window.narrow[axis]);
  return {begin, std::clamp(window.wide[axis] + shift, begin, window.narrow[axis])};
}

class DilatedConv {
 public:
  DilatedConv(const Call& call, const Panels& weights)
      : window_(call), weights_(weights), activation_(activation_of(*call.node)) {}

  void run(const Buffers& buffers, const GemmGrid::Block& block) const {
    for (int64_t panel = block.first_panel; panel < block.last_panel; ++panel) {
      const int64_t column = panel * Panels::width();
      const int64_t start = block.first_row * weights_.columns + column;
      // A product of no depth only adds and activates.
      GemmTile whole{.a = buffers.in<float>(0),
                     .c = buffers.out<float>() + start,
                     .c_stride = weights_.columns,
                     .rows = block.rows,
                     .columns = std::min(Panels::width(), weights_.columns - column),
                     .bias = weights_.bias + column,
                     .addend = buffers.input_count > kResidual ? buffers.in<float>(kResidual) + start : nullptr};
      multiply_(whole);
      whole.bias = nullptr;
      for (int64_t tap = 0; tap < element_count(window_.kernel); ++tap) {
        for (int64_t top = 0; top < window_.channels; top += kSliceDepth) add_tap(whole, block, column, tap, top);
      }
      whole.addend = whole.c;
      whole.activation = activation_;
      multiply_(whole);
    }
  }

 private:
  void add_tap(const GemmTile& whole, const GemmGrid::Block& block, int64_t column, int64_t tap, int64_t top) const {
    const auto [height, width] = std::pair(window_.narrow[0], window_.narrow[1]);
    const auto [down, across] = std::pair(tap / window_.kernel[1], tap % window_.kernel[1]);
    const auto [first_y, last_y] = reach_of(window_, 0, down);
    const auto [first_x, last_x] = reach_of(window_, 1, across);
    GemmTile tile = whole;
    tile.a_stride = window_.channels;
    tile.depth = std::min(kSliceDepth, window_.channels - top);
    tile.b = weights_.slice_at(column, tap * window_.channels + top);
    tile.next_b = tile.b;
    const int64_t last_row = block.first_row + block.rows;
    for (int64_t line = block.first_row / width; line * width < last_row; ++line) {
      const int64_t begin = std::max(line * width + first_x, block.first_row);
      tile.rows = std::min(line * width + last_x, last_row) - begin;
      if (line % height < first_y || line % height >= last_y || tile.rows <= 0) continue;
      const int64_t y =
          line / height * window_.wide[0] + line % height + down * window_.dilations[0] - window_.before[0];
      const int64_t x = begin % width + across * window_.dilations[1] - window_.before[1];
      tile.a = whole.a + (y * window_.wide[1] + x) * window_.channels + top;
      tile.addend = tile.c = whole.c + (begin - block.first_row) * tile.c_stride;
      multiply_(tile);
    }
  }

  SlidingWindow window_;
  Panels weights_;
  Activation activation_;
  decltype(GemmOps::multiply) multiply_ = gemm_ops().multiply;
};

}  // namespace

bool is_mostly_padding(const SlidingWindow& window) {
  // With fewer, reading and writing the sums for each tap would cost more than is saved.
  constexpr int64_t kFewestChannels = 32;
  constexpr double kMostShare = 0.8;
  if (window.strides != Ints{1, 1} || window.dilations == Ints{1, 1} || window.channels < kFewestChannels) return false;
  double share = 1;
  for (const size_t axis : {0, 1}) {
    int64_t useful = 0;
    for (int64_t tap = 0; tap < window.kernel[axis]; ++tap) {
      const auto [begin, end] = reach_of(window, axis, tap);
      useful += end - begin;
    }
    share *= static_cast<double>(useful) / static_cast<double>(window.kernel[axis] * window.narrow[axis]);
  }
  return share < kMostShare;
}

Launch bind_dilated_conv(const Call& call, const Panels& weights, ThreadPool& pool) {
  const int64_t rows = element_count(call.out[0]) / weights.columns;
  const GemmGrid grid(pool.members_for(rows * weights.depth * weights.columns / 16), rows, weights.count(), kBlockRows,
                      {});
  return {[convolution = DilatedConv(call, weights), grid, &pool](const Buffers& buffers) {
    grid.run(pool, [&](const GemmGrid::Block& block) { convolution.run(buffers, block); });
  }};
}

}  // namespace cntk::cpu
