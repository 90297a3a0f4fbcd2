// Winograd convolution, F(4x4, 3x3).

#include <algorithm>

#include "cpu/indirect_conv.h"
#include "cpu/kernels.h"
#include "cpu/layer_kernel.h"
#include "cpu/stream.h"
#include "cpu/winograd_filters.h"
#include "cpu/winograd_transforms.h"
#include "ops/conv_pool.h"
#include "ops/leaves.h"
#include "ops/matmul.h"

namespace cntk::cpu {
namespace {

constexpr int64_t kBlockTiles = 24;
constexpr int64_t kManyWeights = 1 << 17;

/// One call's convolution, a block of tiles at a time.
class TiledConvolution {
 public:
  TiledConvolution(const Call& call, const Panels& weights, const ThreadPool& pool)
      : weights_(weights),
        activation_(activation_of(*call.node)),
        inputs_(call.in[0][3]),
        height_(call.out[0][1]),
        width_(call.out[0][2]),
        down_(ceil_div(height_, kTileSide)),
        across_(ceil_div(width_, kTileSide)),
        reader_(patches(call), kBlockTiles),
        line_stride_(reader_.offsets(kPatchSide)[1]),
        tiles_(call.out[0][0] * down_ * across_),
        members_(pool.members_for(tiles_ * kPatchTerms * inputs_ * weights.columns / 8)),
        grid_(members_, tiles_, weights.count(), kBlockTiles, {.prepares_rows = true}),
        shares_terms_(members_ > weights.count() && tiles_ * weights.count() < members_ * kBlockTiles / 2 &&
                      kPatchTerms * inputs_ * weights.columns >= kManyWeights),
        term_width_(Panels::floats_for(1, inputs_)),
        sum_width_(std::min(Panels::width(), Panels::floats_for(1, weights.columns))) {}

  int64_t tiles() const { return tiles_; }
  /// To others of the same size.
  void set_weights(const Panels& weights) { weights_ = weights; }

  void reserve_scratch(ThreadPool& pool) const {
    pool.reserve_scratch(members_, reader_.scratch_bytes() + (shares_terms_ ? 0 : floats_for(1) * sizeof(float)));
  }
  size_t shared_bytes() const { return shares_terms_ ? floats_for(weights_.count()) * sizeof(float) : 0; }

  void run(const Buffers& buffers, ThreadPool& pool) const {
    if (shares_terms_) return run_sharing_terms(buffers, pool);
    grid_.run(pool, [&](const GemmGrid::Block& block) {
      auto* terms = reinterpret_cast<float*>(pool.scratch_of(block.member) + reader_.scratch_bytes());
      float* sums = terms + kPatchTerms * stride_for(term_width_);
      const float* const* patches = find_patches(block, buffers, pool);
      spread(patches, block.rows, terms);
      for (int64_t panel = block.first_panel; panel < block.last_panel; ++panel) {
        const int64_t next_panel = panel + 1 < block.last_panel ? panel + 1 : block.first_panel;
        for (int64_t term = 0; term < kPatchTerms; ++term)
          multiply(terms, block.rows, {panel, term},
                   term + 1 < kPatchTerms ? Part{panel, term + 1} : Part{next_panel, 0}, sums);
        collect(sums, patches, block, panel * Panels::width(), buffers);
      }
    });
  }

 private:
  /// Of the weights.
  struct Part {
    int64_t panel, term;
  };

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
    std::vector<const float* const*> patches(members_);
    pool.run(members_, [&](int member) {
      const GemmGrid::Block block = block_of(member);
      if (block.rows > 0) patches[member] = find_patches(block, buffers, pool);
      spread(patches[member], block.rows, terms + block.first_row * term_width_);
    });
    pool.run(members_, [&](int member) {
      const int64_t parts = panels * kPatchTerms;
      const auto part = [&](int64_t i) { return Part{i % panels, i % parts / panels}; };
      for (int64_t i = parts * member / members_; i < parts * (member + 1) / members_; ++i)
        multiply(terms, tiles_, part(i), part(i + 1), sums(i % panels));
    });
    pool.run(members_, [&](int member) {
      const GemmGrid::Block block = block_of(member);
      for (int64_t panel = 0; panel < panels; ++panel)
        collect(sums(panel) + block.first_row * sum_width_, patches[member], block, panel * Panels::width(), buffers);
    });
  }

  /// The patches are the windows of a convolution with larger steps.
  SlidingWindow patches(const Call& call) const {
    SlidingWindow window(call);
    if (call.attributes().flag("transposed")) {
      window.wide = window.narrow;
      for (int64_t& pad : window.before) pad = kFilterSide - 1 - pad;
    }
    window.kernel = {kPatchSide, kPatchSide};
    window.strides = {kTileSide, kTileSide};
    window.narrow = {down_, across_};
    return window;
  }

  /// From one term of a block to the next. One more cache line spreads them over the cache.
  int64_t stride_for(int64_t width) const { return (shares_terms_ ? tiles_ : kBlockTiles) * width + 16; }

  /// For the terms of a block, and the sums of so many panels.
  int64_t floats_for(int64_t panels) const {
    return kPatchTerms * (stride_for(term_width_) + panels * stride_for(sum_width_));
  }

  const float* const* find_patches(const GemmGrid::Block& block, const Buffers& buffers, const ThreadPool& pool) const {
    return reader_.find(buffers.in<float>(0), 0, block, pool.scratch_of(block.member));
  }

  void spread(const float* const* patches, int64_t tiles, float* terms) const {
    for (int64_t tile = 0; tile < tiles; ++tile)
      ops_.spread(patches[tile], line_stride_, inputs_, terms + tile * term_width_, stride_for(term_width_));
  }

  void multiply(const float* terms, int64_t tiles, Part part, Part next, float* sums) const {
    const int64_t column = part.panel * Panels::width();
    multiply_tile_({.a = terms + part.term * stride_for(term_width_),
                    .a_stride = term_width_,
                    .b = weights_.slice_at(column, part.term * inputs_),
                    .c = sums + part.term * stride_for(sum_width_),
                    .c_stride = sum_width_,
                    .rows = tiles,
                    .depth = inputs_,
                    .columns = std::min(sum_width_, Panels::floats_for(1, weights_.columns - column)),
                    .next_b = weights_.slice_at(next.panel * Panels::width(), next.term * inputs_)});
  }

  void collect(const float* sums, const float* const* patches, const GemmGrid::Block& block, int64_t column,
               const Buffers& buffers) const {
    const int64_t outputs = weights_.columns;
    for (int64_t i = 0; i < block.rows; ++i) {
      const int64_t tile = block.first_row + i;
      const int64_t left = tile % across_ * kTileSide;
      const int64_t top = tile / across_ % down_ * kTileSide;
      const int64_t place = ((tile / across_ / down_ * height_ + top) * width_ + left) * outputs + column;
      const WinogradTile results{
          .sums = sums + i * sum_width_,
          .term_stride = stride_for(sum_width_),
          .bias = weights_.bias + column,
          .addend = buffers.input_count > kResidual ? buffers.in<float>(kResidual) + place : nullptr,
          .result = buffers.out<float>() + place,
          .line_stride = width_ * outputs,
          .pixel_stride = outputs,
          .height = std::min(kTileSide, height_ - top),
          .width = std::min(kTileSide, width_ - left),
          .channels = std::min(sum_width_, outputs - column),
          .activation = activation_};
      if (!ops_.collect(results)) convolve_directly(patches[i], column, results);
    }
  }

  void convolve_directly(const float* patch, int64_t column, const WinogradTile& tile) const {
    const std::array<int64_t, kFilterSide> lines{0, line_stride_, 2 * line_stride_};
    const float* taps = weights_.slice_at(column, kPatchTerms * inputs_);
    for (int64_t row = 0; row < tile.height; ++row) {
      multiply_tile_({.a = patch + row * line_stride_,
                      .a_stride = inputs_,
                      .runs = lines,
                      .b = taps,
                      .c = tile.result + row * tile.line_stride,
                      .c_stride = tile.pixel_stride,
                      .rows = tile.width,
                      .depth = kFilterSide * inputs_,
                      .columns = tile.channels,
                      .bias = tile.bias,
                      .addend = tile.addend != nullptr ? tile.addend + row * tile.line_stride : nullptr,
                      .activation = tile.activation,
                      .next_b = taps});
    }
  }

  const WinogradOps& ops_ = winograd_ops();
  decltype(GemmOps::multiply) multiply_tile_ = gemm_ops().multiply;
  Panels weights_;
  Activation activation_;
  int64_t inputs_, height_, width_, down_, across_;
  IndirectConv reader_;
  int64_t line_stride_;
  int64_t tiles_;
  int members_;
  GemmGrid grid_;
  bool shares_terms_;
  int64_t term_width_, sum_width_;
};

class WinogradKernel final : public FloatLayerKernel {
 public:
  explicit WinogradKernel(const Node& node)
      : FloatLayerKernel(node, kFilterParts * node.input(kWeights).dim(3).constant()) {}

  Launch bind(const Call& call, Stream& stream) const override {
    ThreadPool& pool = CpuStream::pool_of(stream);
    const TiledConvolution convolution(call, weights(), pool);
    convolution.reserve_scratch(pool);
    return {[convolution, &pool](const Buffers& buffers) { convolution.run(buffers, pool); },
            convolution.shared_bytes()};
  }

 private:
  std::vector<Tensor> packed_from(const Tensor& filters) const override {
    const int64_t inputs = filters.extents()[3];
    const Tensor packed(DType::f32, {kFilterParts * inputs, padded_columns()});
    const Panels parts{packed.data<float>(), kFilterParts * inputs, columns()};
    for (int64_t panel = 0; panel < parts.count(); ++panel) spread_filters(filters.data<float>(), false, parts, panel);
    return {packed};
  }
};

/// For weights that change: each run spreads them anew, if it has tiles enough to repay that.
class LearningWinogradKernel final : public Kernel {
 public:
  explicit LearningWinogradKernel(const Node& node) : direct_(compile_onednn(node)) {}

  Launch bind(const Call& call, Stream& stream) const override {
    constexpr int64_t kFewestTiles = 48;
    ThreadPool& pool = CpuStream::pool_of(stream);
    const int64_t inputs = call.in[0][3];
    const Panels sizes{nullptr, kFilterParts * inputs, call.out[0][3]};
    if (element_count(call.in[0]) == 0) return {};
    TiledConvolution convolution(call, sizes, pool);
    if (convolution.tiles() < kFewestTiles) return direct_->bind(call, stream);

    const auto spreaders = static_cast<int>(std::min<int64_t>(pool.size(), sizes.count()));
    convolution.reserve_scratch(pool);
    const int64_t floats = Panels::floats_for(sizes.depth, sizes.columns);
    const size_t bytes = convolution.shared_bytes() + (floats + Panels::floats_for(1, sizes.columns)) * sizeof(float);
    return {[=, &pool, transposed = call.attributes().flag("transposed")](const Buffers& buffers) mutable {
              auto* data =
                  reinterpret_cast<float*>(static_cast<std::byte*>(buffers.scratch) + convolution.shared_bytes());
              const Panels terms{data, sizes.depth, sizes.columns, data + floats};
              Panels{data + floats, 1, sizes.columns}.pack(buffers.in<float>(kBias), sizes.columns, 1);
              pool.run(spreaders, [&](int member) {
                for (int64_t panel = member; panel < terms.count(); panel += spreaders)
                  spread_filters(buffers.in<float>(kWeights), transposed, terms, panel);
              });
              convolution.set_weights(terms);
              convolution.run(buffers, pool);
            },
            bytes};
  }

 private:
  std::unique_ptr<Kernel> direct_;
};

/// Whether the convolution's window, channels and image suit the method, whatever its weights are.
bool has_tiles(const Node& node) {
  constexpr int64_t kFewestChannels = 16;
  if (!node.is(op::conv_nhwc) || node.attributes().integer("groups") != 1) return false;
  const Window window = Window::of(node.attributes());
  const Dim area = product(window.output);
  const Value& filters = node.input(kWeights);
  return window.kernel == Ints{kFilterSide, kFilterSide} && window.strides == Ints{1, 1} &&
         window.dilations == Ints{1, 1} && (!area.is_constant() || area.constant() >= kTileSide * kTileSide) &&
         is_static(filters.shape()) &&
         std::min(filters.dim(0).constant(), filters.dim(3).constant()) >= kFewestChannels;
}

}  // namespace

bool accepts_winograd(const Node& node) {
  if (!has_tiles(node)) return false;
  if (!node.input(kWeights).is(op::constant)) {
    const auto is_narrow = [](const Dim& pad) { return pad == 0 || pad == 1 || pad == 2; };
    return std::ranges::all_of(node.attributes().shape("pads"), is_narrow);
  }
  // The weights grow fourfold, so large ones have to serve many pixels to be worth reading.
  constexpr int64_t kChannelPairsForAPixel = 512;
  constexpr int64_t kAssumedPixels = 256;
  const Extents& filters = constant_of(node.input(kWeights))->extents();
  const Dim area = product(node.attributes().shape("output"));
  const int64_t pixels = area.is_constant() ? area.constant() : kAssumedPixels;
  return accepts_layer(node) && filters[0] * filters[3] <= pixels * kChannelPairsForAPixel;
}

std::unique_ptr<Kernel> compile_winograd(const Node& node) {
  if (node.input(kWeights).is(op::constant)) return std::make_unique<WinogradKernel>(node);
  return std::make_unique<LearningWinogradKernel>(node);
}

}  // namespace cntk::cpu
