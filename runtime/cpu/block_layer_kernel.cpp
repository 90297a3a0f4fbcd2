// Dense layers whose weights stay in 4 or 8 bits.

#include <algorithm>

#include "cpu/gemm_blocks.h"
#include "cpu/gemm_grid.h"
#include "cpu/kernels.h"
#include "cpu/stream.h"
#include "cpu/vector_epilogue.h"
#include "ops/block_quantized.h"
#include "ops/leaves.h"
#include "ops/matmul.h"
#include "ops/quantized.h"

namespace cntk::cpu {
namespace {

/// The most rows that a thread takes at once. Widening is paid for each block, but prepared rows must stay in the
/// cache.
constexpr int64_t kWidenedBlockRows = 384;
constexpr int64_t kPreparedBlockRows = 96;
/// So many widened rows of a panel stay in the cache.
constexpr int64_t kSliceDepth = 128;

/// One call's sizes. A thread's scratch holds the sums, the widened weights and the prepared rows, in that order.
class BlockLayer {
 public:
  explicit BlockLayer(const Call& call)
      : columns_(call.in[kBias][0]),
        rows_(element_count(call.out[0]) / columns_),
        depth_(call.in[0].back()),
        blocks_(call.in[kBlockScales][1]),
        bits_(call.attributes().integer("bits")),
        has_one_zero_(call.in[kBlockZeros].empty()),
        activation_(activation_of(*call.node)),
        ops_(block_ops(bits_)),
        fixed_(call.attributes().flag("int8_operand") ? ops_.int8 : ops_.exact),
        block_rows_(rows_ <= fixed_.most_rows ? kPreparedBlockRows : kWidenedBlockRows),
        row_bytes_(fixed_.row_bytes(depth_, depth_ / blocks_)) {}

  GemmGrid grid(const ThreadPool& pool) const {
    return {pool.members_for(std::max<int64_t>(rows_, 2) * depth_ * columns_ / 8),
            rows_,
            ceil_div(columns_, kPanelColumns),
            block_rows_,
            {.prepares_rows = rows_ <= fixed_.most_rows}};
  }
  size_t scratch_bytes() const {
    return (block_rows_ + kSliceDepth) * kPanelColumns * sizeof(float) +
           std::min({rows_, block_rows_, fixed_.most_rows}) * row_bytes_;
  }

  void run(const Buffers& buffers, const GemmGrid::Block& block, const float* bias, float* scratch) const {
    const float* x = buffers.in<float>(0) + block.first_row * depth_;
    float* widened = scratch + block_rows_ * kPanelColumns;
    auto* prepared = reinterpret_cast<std::byte*>(widened + kSliceDepth * kPanelColumns);
    const BlockPanel first = panel_at(buffers, block.first_panel);
    bool is_direct = block.rows <= fixed_.most_rows;
    for (int64_t row = 0; is_direct && row < block.rows; ++row)
      is_direct = fixed_.prepare(first, x + row * depth_, prepared + row * row_bytes_);

    const Epilogue epilogue{
        .bias = bias,
        .addend = buffers.input_count > kQuantizedResidual ? buffers.in<float>(kQuantizedResidual) : nullptr,
        .activation = activation_,
        .result = buffers.out<float>(),
        .result_type = DType::f32,
        .columns = columns_};
    for (int64_t number = block.first_panel; number < block.last_panel; ++number) {
      const BlockPanel panel = panel_at(buffers, number);
      if (is_direct) fixed_.multiply(panel, prepared, block.rows, scratch);
      for (int64_t top = 0; !is_direct && top < depth_; top += kSliceDepth) {
        const Panels slice{widened, std::min(kSliceDepth, depth_ - top), kPanelColumns};
        ops_.widen(panel, top, slice);
        slice.multiply({x + top, depth_, scratch, kPanelColumns, block.rows, top > 0 ? scratch : nullptr}, 0,
                       slice.count());
      }
      const int64_t column = number * kPanelColumns;
      finish_(epilogue, {scratch, kPanelColumns, block.first_row, block.rows, column,
                         std::min(kPanelColumns, columns_ - column)});
    }
  }

 private:
  BlockPanel panel_at(const Buffers& buffers, int64_t number) const {
    const int64_t settings = number * blocks_ * kPanelColumns;
    return {.codes = buffers.in<uint32_t>(kWeights) + number * (depth_ * bits_ / kWordBits) * kPanelColumns,
            .scales = buffers.in<float>(kBlockScales) + settings,
            .zeros = has_one_zero_ ? nullptr : buffers.in<float>(kBlockZeros) + settings,
            .zero = *buffers.in<float>(kBlockZeros),
            .depth = depth_,
            .block = depth_ / blocks_};
  }

  int64_t columns_, rows_, depth_, blocks_, bits_;
  bool has_one_zero_;
  Activation activation_;
  BlockOps ops_;
  FixedPointOps fixed_;
  int64_t block_rows_, row_bytes_;
  decltype(EpilogueOps::finish) finish_ = epilogue_ops().finish;
};

class BlockLayerKernel final : public Kernel {
 public:
  explicit BlockLayerKernel(const Tensor& bias) : bias_(round_up(bias.size(), kPanelColumns)) {
    std::copy_n(bias.data<float>(), bias.size(), bias_.begin());
  }

  Launch bind(const Call& call, Stream& stream) const override {
    ThreadPool& pool = CpuStream::pool_of(stream);
    const BlockLayer layer(call);
    const GemmGrid grid = layer.grid(pool);
    pool.reserve_scratch(grid.members(), layer.scratch_bytes());
    return {[=, this, &pool](const Buffers& buffers) {
      grid.run(pool, [&](const GemmGrid::Block& block) {
        layer.run(buffers, block, bias_.data(), pool.scratch_of<float>(block.member));
      });
    }};
  }

 private:
  std::vector<float> bias_;
};

}  // namespace

bool accepts_block_layer(const Node& node) {
  return node.is(op::block_quantized_dense) && node.input(kBias).is(op::constant) &&
         std::ranges::all_of(node.inputs(),
                             [&](const Value& x) { return x.dtype() == DType::f32 || &x == &node.input(kWeights); });
}

std::unique_ptr<Kernel> compile_block_layer(const Node& node) {
  return std::make_unique<BlockLayerKernel>(*constant_of(node.input(kBias)));
}

}  // namespace cntk::cpu
