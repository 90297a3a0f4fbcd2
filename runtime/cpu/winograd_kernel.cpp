// Winograd convolution, F(4x4, 3x3) and F(4, 3).

#include <algorithm>

#include "cpu/indirect_conv.h"
#include "cpu/kernels.h"
#include "cpu/layer_kernel.h"
#include "cpu/stream.h"
#include "cpu/winograd_plan.h"
#include "ops/conv_pool.h"
#include "ops/leaves.h"
#include "ops/matmul.h"

namespace cntk::cpu {
namespace {

constexpr int64_t kBlockTiles = 24;
constexpr int64_t kManyWeights = 1 << 17;

/// One call's convolution, a block of tiles at a time.
///
/// The results of a tile are as far apart as the taps are. So with dilation, several tiles interleave in one window.
class TiledConvolution {
 public:
  TiledConvolution(const Call& call, const WinogradPlan& plan, const ThreadPool& pool)
      : plan_(plan),
        ops_(winograd_ops(plan.axes.size())),
        activation_(activation_of(*call.node)),
        window_(patches(call)),
        reader_(window_, kBlockTiles),
        sizes_(call.out[0].begin() + 1, call.out[0].end() - 1),
        result_strides_(row_major_strides(call.out[0])),
        down_(side_along(plan.axes.front(), plan.axes.size() == 2)),
        across_(side_along(plan.axes.back(), true)),
        terms_(plan.terms()),
        depth_(plan.depth()),
        panels_(ceil_div(plan.outputs, Panels::width())),
        tiles_(window_.batch * element_count(window_.narrow) * down_.phases * across_.phases),
        members_(pool.members_for(tiles_ * terms_ * depth_ * plan.outputs / 8)),
        grid_(members_, tiles_, panels_, kBlockTiles, {.prepares_rows = true}),
        shares_terms_(members_ > panels_ && tiles_ * panels_ < members_ * kBlockTiles / 2 &&
                      terms_ * depth_ * plan.outputs >= kManyWeights),
        term_width_(Panels::floats_for(1, depth_ - plan.inputs + Panels::floats_for(1, plan.inputs))),
        sum_width_(std::min(Panels::width(), Panels::floats_for(1, plan.outputs))) {
    const auto offsets_of = [&](const WinogradPlan& cut) {
      Ints offsets;
      for (const Ints& piece : cut.pieces()) {
        int64_t& offset = offsets.emplace_back();
        for (size_t axis = 0; axis < piece.size(); ++axis)
          offset += piece[axis] * plan.dilations[axis] * reader_.stride(axis);
      }
      return offsets;
    };
    piece_offsets_ = offsets_of(plan);
    tap_offsets_ = offsets_of({*call.node, {}});
  }

  int64_t tiles() const { return tiles_; }
  void set_weights(float* packed, const float* bias) {
    weights_ = plan_.terms_in(packed, bias);
    taps_ = plan_.taps_in(packed, bias);
  }

  void reserve_scratch(ThreadPool& pool) const {
    pool.reserve_scratch(members_, reader_.scratch_bytes() + (shares_terms_ ? 0 : floats_for(1) * sizeof(float)));
  }
  size_t shared_bytes() const { return shares_terms_ ? floats_for(panels_) * sizeof(float) : 0; }

  void run(const Buffers& buffers, ThreadPool& pool) const {
    if (shares_terms_) return run_sharing_terms(buffers, pool);
    grid_.run(pool, [&](const GemmGrid::Block& block) {
      auto* terms = reinterpret_cast<float*>(pool.scratch_of(block.member) + reader_.scratch_bytes());
      float* sums = terms + terms_ * stride_for(term_width_);
      Tiles tiles;
      spread(block, buffers, pool, tiles, terms);
      for (int64_t panel = block.first_panel; panel < block.last_panel; ++panel) {
        const int64_t next_panel = panel + 1 < block.last_panel ? panel + 1 : block.first_panel;
        for (int64_t term = 0; term < terms_; ++term)
          multiply(terms, block.rows, {panel, term}, term + 1 < terms_ ? Part{panel, term + 1} : Part{next_panel, 0},
                   sums);
        collect(sums, std::span(tiles).first(block.rows), panel * Panels::width(), buffers);
      }
    });
  }

 private:
  /// Of the weights.
  struct Part {
    int64_t panel, term;
  };

  /// One of a tile's axes. The strides are from one of its pixels to the next.
  struct Side {
    int64_t axis, phases, patch_stride, result_stride;
  };

  struct Tile {
    const float* patch;
    int64_t place;          ///< of its first result
    int64_t height, width;  ///< less at an edge, and perhaps none
  };
  using Tiles = std::array<Tile, kBlockTiles>;

  /// With many threads and few tiles, each thread would read a whole panel for very little work. They split the terms
  /// instead, and so read each weight once.
  void run_sharing_terms(const Buffers& buffers, ThreadPool& pool) const {
    const int64_t panels = weights_.count();
    auto* terms = static_cast<float*>(buffers.scratch);
    const auto sums = [&](int64_t panel) { return terms + floats_for(panel); };
    const auto block_of = [&](int member) {
      const int64_t first = tiles_ * member / members_;
      return GemmGrid::Block{member, first, tiles_ * (member + 1) / members_ - first, 0, panels, true};
    };
    std::vector<Tiles> tiles(members_);
    pool.run(members_, [&](int member) {
      const GemmGrid::Block block = block_of(member);
      spread(block, buffers, pool, tiles[member], terms + block.first_row * term_width_);
    });
    pool.run(members_, [&](int member) {
      const int64_t parts = panels * terms_;
      const auto part = [&](int64_t i) { return Part{i % panels, i % parts / panels}; };
      for (int64_t i = parts * member / members_; i < parts * (member + 1) / members_; ++i)
        multiply(terms, tiles_, part(i), part(i + 1), sums(i % panels));
    });
    pool.run(members_, [&](int member) {
      const GemmGrid::Block block = block_of(member);
      for (int64_t panel = 0; panel < panels; ++panel)
        collect(sums(panel) + block.first_row * sum_width_, std::span(tiles[member]).first(block.rows),
                panel * Panels::width(), buffers);
    });
  }

  /// The patches are the windows of a convolution with larger steps.
  SlidingWindow patches(const Call& call) const {
    SlidingWindow window(call);
    if (call.attributes().flag("transposed")) {
      window.wide = window.narrow;
      for (int64_t& pad : window.before) pad = kFilterSide - 1 - pad;
    }
    for (const int64_t axis : plan_.axes) {
      const int64_t dilation = std::exchange(window.dilations[axis], 1);
      window.kernel[axis] = (plan_.pieces_along(axis) * kFilterSide + kTileSide - 1) * dilation;
      window.strides[axis] = kTileSide * dilation;
      window.narrow[axis] = ceil_div(call.out[0][axis + 1], kTileSide * dilation);
    }
    return window;
  }

  Side side_along(int64_t axis, bool is_transformed) const {
    if (!is_transformed) return {-1, 1, 0, 0};
    const int64_t phases = plan_.dilations[axis];
    return {axis, phases, phases * reader_.stride(axis), phases * result_strides_[axis + 1]};
  }

  /// From one term of a block to the next. One more cache line spreads them over the cache.
  int64_t stride_for(int64_t width) const { return (shares_terms_ ? tiles_ : kBlockTiles) * width + 16; }

  /// For the terms of a block, and the sums of so many panels.
  int64_t floats_for(int64_t panels) const {
    return terms_ * (stride_for(term_width_) + panels * stride_for(sum_width_));
  }

  /// Finds the tiles of a block, and transforms their patches.
  void spread(const GemmGrid::Block& block, const Buffers& buffers, const ThreadPool& pool, Tiles& tiles,
              float* terms) const {
    if (block.rows == 0) return;
    const int64_t phases = down_.phases * across_.phases;
    GemmGrid::Block windows = block;
    windows.first_row /= phases;
    windows.rows = (block.first_row + block.rows - 1) / phases + 1 - windows.first_row;
    const float* const* origins = reader_.find(buffers.in<float>(0), 0, windows, pool.scratch_of(block.member));
    const int64_t term_stride = stride_for(term_width_);
    for (int64_t i = 0; i < block.rows; ++i, terms += term_width_) {
      const int64_t window = (block.first_row + i) / phases;
      tiles[i] = tile_of(window, (block.first_row + i) % phases, origins[window - windows.first_row]);
      for (int64_t piece = 0; piece < std::ssize(piece_offsets_); ++piece) {
        ops_.spread(tiles[i].patch + piece_offsets_[piece], down_.patch_stride, across_.patch_stride, plan_.inputs,
                    terms + piece * plan_.inputs, term_stride);
      }
    }
  }

  Tile tile_of(int64_t window, int64_t phase, const float* origin) const {
    Tile tile{origin, 0, 1, 1};
    for (int64_t axis = std::ssize(sizes_) - 1; axis >= 0; window /= window_.narrow[axis--]) {
      int64_t position = window % window_.narrow[axis];
      if (axis == across_.axis || axis == down_.axis) {
        const int64_t phases = plan_.dilations[axis];
        position = position * kTileSide * phases + phase % phases;
        tile.patch += phase % phases * reader_.stride(axis);
        phase /= phases;
        (axis == across_.axis ? tile.width : tile.height) =
            std::min(kTileSide, ceil_div(sizes_[axis] - position, phases));
      }
      tile.place += position * result_strides_[axis + 1];
    }
    tile.place += window * result_strides_[0];
    return tile;
  }

  void multiply(const float* terms, int64_t tiles, Part part, Part next, float* sums) const {
    const int64_t column = part.panel * Panels::width();
    multiply_tile_({.a = terms + part.term * stride_for(term_width_),
                    .a_stride = term_width_,
                    .b = weights_.slice_at(column, part.term * depth_),
                    .c = sums + part.term * stride_for(sum_width_),
                    .c_stride = sum_width_,
                    .rows = tiles,
                    .depth = depth_,
                    .columns = std::min(sum_width_, Panels::floats_for(1, plan_.outputs - column)),
                    .next_b = weights_.slice_at(next.panel * Panels::width(), next.term * depth_)});
  }

  void collect(const float* sums, std::span<const Tile> tiles, int64_t column, const Buffers& buffers) const {
    for (const Tile& tile : tiles) {
      const float* own = std::exchange(sums, sums + sum_width_);
      if (tile.height <= 0 || tile.width <= 0) continue;
      const int64_t place = tile.place + column;
      const WinogradTile results{
          .sums = own,
          .term_stride = stride_for(sum_width_),
          .bias = weights_.bias + column,
          .addend = buffers.input_count > kResidual ? buffers.in<float>(kResidual) + place : nullptr,
          .result = buffers.out<float>() + place,
          .line_stride = down_.result_stride,
          .pixel_stride = across_.result_stride,
          .height = tile.height,
          .width = tile.width,
          .channels = std::min(sum_width_, plan_.outputs - column),
          .activation = activation_};
      if (!ops_.collect(results)) convolve_directly(tile.patch, column, results);
    }
  }

  void convolve_directly(const float* patch, int64_t column, const WinogradTile& tile) const {
    const float* taps = taps_.slice_at(column, 0);
    for (int64_t row = 0; row < tile.height; ++row) {
      multiply_tile_({.a = patch + row * down_.patch_stride,
                      .a_stride = across_.patch_stride,
                      .runs = tap_offsets_,
                      .b = taps,
                      .c = tile.result + row * tile.line_stride,
                      .c_stride = tile.pixel_stride,
                      .rows = tile.width,
                      .depth = plan_.inputs,
                      .columns = tile.channels,
                      .bias = tile.bias,
                      .addend = tile.addend != nullptr ? tile.addend + row * tile.line_stride : nullptr,
                      .activation = tile.activation,
                      .next_b = taps});
    }
  }

  WinogradPlan plan_;
  WinogradOps ops_;
  decltype(GemmOps::multiply) multiply_tile_ = gemm_ops().multiply;
  Panels weights_{}, taps_{};
  Activation activation_;
  SlidingWindow window_;
  IndirectConv reader_;
  Extents sizes_;  // of the result's spatial axes
  Ints result_strides_, piece_offsets_, tap_offsets_;
  Side down_, across_;
  int64_t terms_, depth_, panels_, tiles_;
  int members_;
  GemmGrid grid_;
  bool shares_terms_;
  int64_t term_width_, sum_width_;
};

class WinogradKernel final : public FloatLayerKernel {
 public:
  WinogradKernel(const Node& node, WinogradPlan plan)
      : FloatLayerKernel(node, plan.packed_rows()), plan_(std::move(plan)) {}

  Launch bind(const Call& call, Stream& stream) const override {
    ThreadPool& pool = CpuStream::pool_of(stream);
    if (!plan_.pays({call.out[0].begin(), call.out[0].end() - 1}))
      return bind_layer(call, plan_.taps_in(weights().data, bias()), pool);
    TiledConvolution convolution(call, plan_, pool);
    convolution.set_weights(weights().data, bias());
    convolution.reserve_scratch(pool);
    return {[convolution, &pool](const Buffers& buffers) { convolution.run(buffers, pool); },
            convolution.shared_bytes()};
  }

 private:
  std::vector<Tensor> packed_from(const Tensor& filters) const override {
    const Tensor packed(DType::f32, {plan_.packed_rows(), padded_columns()});
    for (int64_t panel = 0; panel * Panels::width() < columns(); ++panel)
      plan_.pack(filters.data<float>(), false, packed.data<float>(), panel);
    return {packed};
  }

  WinogradPlan plan_;
};

/// For weights that change: each run spreads them anew, if it has tiles enough to repay that.
class LearningWinogradKernel final : public Kernel {
 public:
  explicit LearningWinogradKernel(const Node& node) : plan_(node, {0, 1}), direct_(compile_onednn(node)) {}

  Launch bind(const Call& call, Stream& stream) const override {
    constexpr int64_t kFewestTiles = 48;
    ThreadPool& pool = CpuStream::pool_of(stream);
    if (element_count(call.in[0]) == 0) return {};
    TiledConvolution convolution(call, plan_, pool);
    if (convolution.tiles() < kFewestTiles) return direct_->bind(call, stream);

    const int64_t panels = ceil_div(plan_.outputs, Panels::width());
    const auto spreaders = static_cast<int>(std::min<int64_t>(pool.size(), panels));
    convolution.reserve_scratch(pool);
    const int64_t floats = Panels::floats_for(plan_.packed_rows(), plan_.outputs);
    const size_t bytes = convolution.shared_bytes() + (floats + Panels::floats_for(1, plan_.outputs)) * sizeof(float);
    return {[=, this, &pool, transposed = call.attributes().flag("transposed")](const Buffers& buffers) mutable {
              auto* packed =
                  reinterpret_cast<float*>(static_cast<std::byte*>(buffers.scratch) + convolution.shared_bytes());
              Panels{packed + floats, 1, plan_.outputs}.pack(buffers.in<float>(kBias), plan_.outputs, 1);
              pool.run(spreaders, [&](int member) {
                for (int64_t panel = member; panel < panels; panel += spreaders)
                  plan_.pack(buffers.in<float>(kWeights), transposed, packed, panel);
              });
              convolution.set_weights(packed, packed + floats);
              convolution.run(buffers, pool);
            },
            bytes};
  }

 private:
  WinogradPlan plan_;
  std::unique_ptr<Kernel> direct_;
};

/// Whether the node is a plain 3x3 convolution of an image, with channels and pixels enough.
bool suits_learning(const Node& node) {
  constexpr int64_t kFewestChannels = 16;
  if (!node.is(op::conv_nhwc) || node.attributes().integer("groups") != 1) return false;
  const Window window = Window::of(node.attributes());
  const Dim area = product(window.output);
  const Value& filters = node.input(kWeights);
  return !filters.is(op::constant) && window.kernel == Ints{kFilterSide, kFilterSide} && window.strides == Ints{1, 1} &&
         window.dilations == Ints{1, 1} && (!area.is_constant() || area.constant() >= kTileSide * kTileSide) &&
         is_static(filters.shape()) &&
         std::min(filters.dim(0).constant(), filters.dim(3).constant()) >= kFewestChannels &&
         std::ranges::all_of(window.pads, [](const Dim& pad) { return pad == 0 || pad == 1 || pad == 2; });
}

}  // namespace

bool accepts_winograd(const Node& node) { return suits_learning(node) || WinogradPlan::best_for(node); }

std::unique_ptr<Kernel> compile_winograd(const Node& node) {
  if (const auto plan = WinogradPlan::best_for(node)) return std::make_unique<WinogradKernel>(node, *plan);
  return std::make_unique<LearningWinogradKernel>(node);
}

}  // namespace cntk::cpu
