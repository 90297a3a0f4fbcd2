// Grouped convolutions, and layers with few outputs: those whose columns are too narrow for the usual panels.

#include <algorithm>
#include <bit>

#include "cpu/conv_f32.h"
#include "cpu/indirect_conv.h"
#include "cpu/kernels.h"
#include "cpu/layer_kernel.h"
#include "cpu/stream.h"
#include "cpu/vector_copy.h"
#include "ops/plain_layers.h"

namespace cntk::cpu {
namespace {

constexpr int64_t kBlockRows = 96;

enum class Method : uint8_t { none, thin, small_groups, panels };

/// The sizes of one group of a layer.
struct Group {
  explicit Group(const Node& node)
      : count(node.attributes().integer_or("groups", 1)),
        inputs(node.input(kWeights).dim(node.is(op::dense) ? 0 : -1).constant()),
        outputs(node.input(kBias).dim(0).constant() / count),
        taps(element_count(node.attributes().ints_or("kernel", {}))),
        joined_taps(count == 1 ? taps_in_a_run(node.attributes()) : 1) {}

  int64_t depth() const { return taps * inputs; }
  int64_t run() const { return joined_taps * inputs; }

  Method method() const {
    const int64_t lanes = vector_ops().lanes;
    if (count > 1 && inputs == outputs && inputs >= 4 && inputs <= lanes && std::has_single_bit<uint64_t>(inputs))
      return Method::small_groups;
    // In multiply-adds of vectors, for one pixel. Adding up a vector's lanes costs about so many.
    constexpr int64_t kSumOfLanes = 10;
    const int64_t thin = outputs * (taps / joined_taps * ceil_div(run(), lanes) + kSumOfLanes);
    if (outputs < lanes && 4 * thin < 3 * depth()) return Method::thin;
    return count > 1 && 2 * outputs >= lanes ? Method::panels : Method::none;
  }

  int64_t count, inputs, outputs, taps, joined_taps;
};

/// A strip is the columns that one call of a microkernel makes.
class NarrowLayerKernel final : public PackedLayerKernel {
 public:
  explicit NarrowLayerKernel(const Node& node)
      : PackedLayerKernel(node, 1), group_(node), method_(group_.method()), activation_(activation_of(node)) {
    // A panel reads whole vectors of its bias.
    bias_ = Tensor::filled(DType::f32, {columns() + lanes_}, 0);
    std::copy_n(bias(), columns(), bias_.data<float>());
  }

  Launch bind(const Call& call, Stream& stream) const override {
    ThreadPool& pool = CpuStream::pool_of(stream);
    const int64_t rows = element_count(call.out[0]) / columns();
    const int64_t strips = method_ == Method::small_groups ? ceil_div(columns(), lanes_) : group_.count;
    const GemmGrid grid(pool.members_for(rows * group_.depth() * columns() / 4), rows, strips, kBlockRows,
                        {.prepares_rows = true});
    const IndirectConv reader(SlidingWindow(call), kBlockRows);
    pool.reserve_scratch(grid.members(), reader.scratch_bytes());
    return {[=, this, &pool, runs = reader.offsets(group_.joined_taps)](const Buffers& buffers) {
      grid.run(pool, [&](const GemmGrid::Block& block) {
        const int64_t start = block.first_row * columns();
        const GemmTile all{.origins = reader.find(buffers.in<float>(0), 0, block, pool.scratch_of(block.member)),
                           .runs = runs,
                           .c = buffers.out<float>() + start,
                           .c_stride = columns(),
                           .rows = block.rows,
                           .depth = group_.run(),
                           .addend = buffers.input_count > kResidual ? buffers.in<float>(kResidual) + start : nullptr,
                           .activation = activation_};
        multiply(all, block.first_panel, block.last_panel);
      });
    }};
  }

 private:
  int64_t strip_width() const { return method_ == Method::small_groups ? lanes_ : group_.outputs; }
  int64_t strip_floats() const {
    return method_ == Method::thin ? group_.depth() * group_.outputs
                                   : Panels::floats_for(group_.depth(), strip_width());
  }

  std::vector<size_t> packed_bytes() const override {
    return {ceil_div(columns(), strip_width()) * strip_floats() * sizeof(float)};
  }

  std::vector<Tensor> packed_from(const Tensor& weights) const override {
    const Tensor packed = Tensor::filled(DType::f32, {ceil_div(columns(), strip_width()), strip_floats()}, 0);
    const auto* from = weights.data<float>();
    auto* to = packed.data<float>();
    const int64_t depth = group_.depth();
    if (method_ == Method::thin) {
      node().is(op::dense) ? copy_ops().transpose(from, columns(), to, depth, depth, columns())
                           : copy_ops().copy(from, depth, to, depth, columns(), depth);
    }
    for (int64_t group = 0; method_ == Method::panels && group < group_.count; ++group)
      Panels{to + group * strip_floats(), depth, group_.outputs}.pack(from + group * group_.outputs * depth, 1, depth);
    for (int64_t i = 0; method_ == Method::small_groups && i < weights.size(); ++i) {
      const int64_t output = i / depth;
      const int64_t input = output - output % group_.inputs + i % group_.inputs;
      const int64_t turn = (input - output + group_.inputs) % group_.inputs;
      const int64_t vector = (turn / 4 * group_.taps + i % depth / group_.inputs) * 4 + turn % 4;
      to[input / lanes_ * strip_floats() + vector * lanes_ + input % lanes_] = from[i];
    }
    return {packed};
  }

  void multiply(const GemmTile& all, int64_t first_strip, int64_t last_strip) const {
    const int64_t begin = first_strip * strip_width();
    const int64_t end = std::min(last_strip * strip_width(), columns());
    for (int64_t column = begin; column < end;) {
      const int64_t strip = column / strip_width();
      float* weights = part(0).data<float>() + strip * strip_floats();
      GemmTile tile = all;
      tile.skipped = strip * (method_ == Method::small_groups ? lanes_ : group_.inputs);
      tile.b = weights + column % strip_width() * group_.depth();
      tile.c += column;
      tile.columns = std::min(strip_width() - column % strip_width(), end - column);
      tile.bias = bias_.data<float>() + column;
      if (tile.addend != nullptr) tile.addend += column;
      if (method_ == Method::panels) {
        Panels{weights, group_.depth(), tile.columns, tile.bias}.multiply(
            {.result = tile.c,
             .result_stride = tile.c_stride,
             .rows = tile.rows,
             .residual = tile.addend,
             .activation = activation_.clips ? activation_ : Activation{},
             .origins = tile.origins,
             .runs = tile.runs,
             .skipped = tile.skipped},
            0, ceil_div(tile.columns, Panels::width()));
      } else if (method_ == Method::thin) {
        tile.columns = std::min(tile.columns, kThinColumns);
        multiply_thin(tile);
      } else {
        multiply_small_groups(tile);
      }
      column += tile.columns;
    }
    activation_.finish(all.c + begin, columns(), all.rows, end - begin);
  }

  Group group_;
  Method method_;
  Activation activation_;
  int64_t lanes_ = vector_ops().lanes;
  Tensor bias_;
};

}  // namespace

bool accepts_narrow_layer(const Node& node) {
  return is_constant_layer(node) && node.input(kWeights).dtype() == DType::f32 && !is_depthwise_layer(node) &&
         node.input(0).dtype() == DType::f32 && Group(node).method() != Method::none;
}

std::unique_ptr<Kernel> compile_narrow_layer(const Node& node) { return std::make_unique<NarrowLayerKernel>(node); }

}  // namespace cntk::cpu
