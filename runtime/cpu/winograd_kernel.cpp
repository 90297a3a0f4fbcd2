#include <algorithm>

#include "cpu/kernels.h"
#include "cpu/layer_kernel.h"
#include "cpu/stream.h"
#include "cpu/vector_winograd.h"
#include "cpu/window_reader.h"
#include "ops/leaves.h"
#include "ops/products.h"
#include "ops/windows.h"

namespace cntk::cpu {
namespace {

constexpr int64_t kFilterSide = 3;
constexpr int64_t kBlockTiles = 24;

/// What each tap of a line of the filter adds to each term: the powers of its point, over the product of that point's
/// distances from the others.
constexpr auto kFilterFactors = [] {
  constexpr std::array<double, kPatchSide - 1> kPoints{0, kNearPoint, -kNearPoint, kFarPoint, -kFarPoint};
  std::array<std::array<double, kFilterSide>, kPatchSide> factors{};
  for (size_t i = 0; i < kPoints.size(); ++i) {
    double distances = 1;
    for (const double other : kPoints) distances *= other == kPoints[i] ? 1 : kPoints[i] - other;
    factors[i] = {1 / distances, kPoints[i] / distances, kPoints[i] * kPoints[i] / distances};
  }
  factors.back() = {0, 0, 1};
  return factors;
}();

/// Filters [outputs, 3, 3, inputs] as [outputs, 6, 6, inputs].
Tensor spread_filters(const Tensor& filters) {
  const int64_t outputs = filters.extents()[0];
  const int64_t inputs = filters.extents()[3];
  const Tensor terms = Tensor::filled(DType::f32, {outputs, kPatchTerms, inputs}, 0);
  const auto add_scaled = vector_ops().add_scaled;
  for (int64_t output = 0; output < outputs; ++output) {
    for (int64_t term = 0; term < kPatchTerms; ++term) {
      float* sum = terms.data<float>() + (output * kPatchTerms + term) * inputs;
      for (int64_t tap = 0; tap < kFilterSide * kFilterSide; ++tap) {
        const auto factor = static_cast<float>(kFilterFactors[term / kPatchSide][tap / kFilterSide] *
                                               kFilterFactors[term % kPatchSide][tap % kFilterSide]);
        const float* weights = filters.data<float>() + (output * kFilterSide * kFilterSide + tap) * inputs;
        if (factor != 0) add_scaled(sum, factor, weights, sum, inputs);
      }
    }
  }
  return terms;
}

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
        grid_(pool.members_for(call.out[0][0] * down_ * across_ * weights.depth * weights.columns / 8),
              call.out[0][0] * down_ * across_, weights.count(), kBlockTiles, {.prepares_rows = true}),
        term_width_(Panels::floats_for(1, inputs_)),
        sum_width_(std::min(Panels::width(), Panels::floats_for(1, weights.columns))) {}

  size_t scratch_bytes() const { return grid_.members() * member_bytes(); }

  void run(const Buffers& buffers, ThreadPool& pool) const {
    grid_.run(pool, [&](const ProductGrid::Block& block) {
      std::byte* scratch = static_cast<std::byte*>(buffers.scratch) + block.member * member_bytes();
      auto* terms = reinterpret_cast<float*>(scratch + reader_.scratch_bytes());
      float* sums = terms + kPatchTerms * stride_for(term_width_);
      const float* const* origins = reader_.find(buffers.in<float>(0), 0, block, scratch);
      for (int64_t tile = 0; tile < block.rows; ++tile)
        ops_.spread(origins[tile], line_stride_, inputs_, terms + tile * term_width_, stride_for(term_width_));
      for (int64_t panel = block.first_panel; panel < block.last_panel; ++panel) {
        multiply(terms, block, panel, sums);
        collect(sums, block, panel * Panels::width(), buffers);
      }
    });
  }

 private:
  /// The patches are the windows of a convolution with larger steps.
  SlidingWindow patches(const Call& call) const {
    SlidingWindow window(call);
    window.kernel = {kPatchSide, kPatchSide};
    window.strides = {kTileSide, kTileSide};
    window.narrow = {down_, across_};
    return window;
  }

  /// From one term of a block to the next. One more cache line spreads them over the cache.
  static int64_t stride_for(int64_t width) { return kBlockTiles * width + 16; }

  size_t member_bytes() const {
    return reader_.scratch_bytes() + kPatchTerms * (stride_for(term_width_) + stride_for(sum_width_)) * sizeof(float);
  }

  void multiply(const float* terms, const ProductGrid::Block& block, int64_t panel, float* sums) const {
    const int64_t column = panel * Panels::width();
    const int64_t next_column = (panel + 1 < block.last_panel ? panel + 1 : block.first_panel) * Panels::width();
    const auto multiply_tile = product_ops().multiply;
    for (int64_t term = 0; term < kPatchTerms; ++term) {
      multiply_tile({.a = terms + term * stride_for(term_width_),
                     .a_stride = term_width_,
                     .b = weights_.slice_at(column, term * inputs_),
                     .c = sums + term * stride_for(sum_width_),
                     .c_stride = sum_width_,
                     .rows = block.rows,
                     .depth = inputs_,
                     .columns = std::min(sum_width_, Panels::floats_for(1, weights_.columns - column)),
                     .next_b = term + 1 < kPatchTerms ? weights_.slice_at(column, (term + 1) * inputs_)
                                                      : weights_.slice_at(next_column, 0)});
    }
  }

  void collect(const float* sums, const ProductGrid::Block& block, int64_t column, const Buffers& buffers) const {
    const int64_t outputs = weights_.columns;
    for (int64_t i = 0; i < block.rows; ++i) {
      const int64_t tile = block.first_row + i;
      const int64_t left = tile % across_ * kTileSide;
      const int64_t top = tile / across_ % down_ * kTileSide;
      const int64_t place = ((tile / across_ / down_ * height_ + top) * width_ + left) * outputs + column;
      ops_.collect({.sums = sums + i * sum_width_,
                    .term_stride = stride_for(sum_width_),
                    .bias = weights_.bias + column,
                    .addend = buffers.input_count > kResidual ? buffers.in<float>(kResidual) + place : nullptr,
                    .result = buffers.out<float>() + place,
                    .line_stride = width_ * outputs,
                    .pixel_stride = outputs,
                    .height = std::min(kTileSide, height_ - top),
                    .width = std::min(kTileSide, width_ - left),
                    .channels = std::min(sum_width_, outputs - column),
                    .activation = activation_});
    }
  }

  const WinogradOps& ops_ = winograd_ops();
  Panels weights_;
  Activation activation_;
  int64_t inputs_, height_, width_, down_, across_;
  WindowReader reader_;
  int64_t line_stride_;
  ProductGrid grid_;
  int64_t term_width_, sum_width_;
};

class WinogradKernel final : public FloatLayerKernel {
 public:
  explicit WinogradKernel(const Node& node)
      : FloatLayerKernel(node, kPatchTerms * node.input(kWeights).dim(3).constant()) {}

  Launch bind(const Call& call, Stream& stream) const override {
    ThreadPool& pool = CpuStream::pool_of(stream);
    const TiledConvolution convolution(call, weights(), pool);
    return {[convolution, &pool](const Buffers& buffers) { convolution.run(buffers, pool); },
            convolution.scratch_bytes()};
  }

 private:
  std::vector<Tensor> packed_from(const Tensor& filters) const override {
    return FloatLayerKernel::packed_from(spread_filters(filters));
  }
};

}  // namespace

bool accepts_winograd(const Node& node) {
  if (!node.is(op::conv_last) || !accepts_layer(node)) return false;
  const Window window = Window::of(node.attributes());
  if (window.kernel != Ints{kFilterSide, kFilterSide} || window.strides != Ints{1, 1} || window.dilations != Ints{1, 1})
    return false;
  const Extents& filters = constant_of(node.input(kWeights))->extents();
  // The weights grow fourfold, so large ones have to serve many pixels to be worth reading.
  constexpr int64_t kFewestChannels = 16;
  constexpr int64_t kChannelPairsForAPixel = 512;
  constexpr int64_t kAssumedPixels = 256;
  const Dim area = product(window.output);
  const int64_t pixels = area.is_constant() ? area.constant() : kAssumedPixels;
  return std::min(filters[0], filters[3]) >= kFewestChannels && pixels >= kTileSide * kTileSide &&
         filters[0] * filters[3] <= pixels * kChannelPairsForAPixel;
}

std::unique_ptr<Kernel> compile_winograd(const Node& node) { return std::make_unique<WinogradKernel>(node); }

}  // namespace cntk::cpu
