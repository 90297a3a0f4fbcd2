// Dense layers and convolutions as an int8 GEMM, with requantisation in the epilogue.

#include <algorithm>
#include <cstring>
#include <numeric>

#include "cpu/gemm_amx.h"
#include "cpu/gemm_grid.h"
#include "cpu/gemm_int8.h"
#include "cpu/indirect_conv.h"
#include "cpu/kernels.h"
#include "cpu/layer_kernel.h"
#include "cpu/stream.h"
#include "ops/leaves.h"
#include "ops/matmul.h"
#include "ops/quantized.h"

namespace cntk::cpu {
namespace {

constexpr int64_t kBlockRows = 96;
constexpr int64_t kQuad = 4;

// These take weights less `shift`, which is 0 or 128. The compiler makes vectors of their loops of a fixed length.
constexpr int64_t kChunk = 16;

int32_t signed_sum(const uint8_t* from, int shift, int64_t count) {
  int32_t sum = 0;
  for (; count >= kChunk; count -= kChunk, from += kChunk) {
    for (int64_t i = 0; i < kChunk; ++i) sum += static_cast<int8_t>(from[i] ^ shift);
  }
  for (int64_t i = 0; i < count; ++i) sum += static_cast<int8_t>(from[i] ^ shift);
  return sum;
}

[[gnu::noinline]] void add_signed(const uint8_t* __restrict from, int shift, int32_t* __restrict sums, int64_t count) {
  for (; count >= kChunk; count -= kChunk, from += kChunk, sums += kChunk) {
    for (int64_t i = 0; i < kChunk; ++i) sums[i] += static_cast<int8_t>(from[i] ^ shift);
  }
  for (int64_t i = 0; i < count; ++i) sums[i] += static_cast<int8_t>(from[i] ^ shift);
}

/// Lays up to four rows side by side, in a quad for each column.
[[gnu::noinline]] void pack_quads(const uint8_t* __restrict from, int64_t row_stride, int64_t column_stride, int shift,
                                  uint8_t* __restrict to, int64_t rows, int64_t columns) {
  for (; rows == kQuad && row_stride == 1 && columns > 0; --columns, from += column_stride, to += kQuad) {
    for (int64_t row = 0; row < kQuad; ++row) to[row] = from[row] ^ shift;
  }
  for (; rows == kQuad && column_stride == 1 && columns >= kChunk;
       columns -= kChunk, from += kChunk, to += kQuad * kChunk) {
    for (int64_t i = 0; i < kChunk; ++i) {
#pragma GCC unroll 4
      for (int64_t row = 0; row < kQuad; ++row) to[i * kQuad + row] = from[row * row_stride + i] ^ shift;
    }
  }
  for (int64_t i = 0; i < columns; ++i) {
    for (int64_t row = 0; row < rows; ++row) to[i * kQuad + row] = from[row * row_stride + i * column_stride] ^ shift;
  }
}

int64_t groups_of(const Node& layer) { return layer.attributes().integer_or("groups", 1); }
int64_t outputs_in_a_group(const Node& layer) { return layer.input(kBias).dim(0).constant() / groups_of(layer); }

/// No panel has columns of two groups.
int64_t panel_width_for(const Node& layer) {
  return groups_of(layer) == 1 ? byte_ops().panel_width : std::gcd(byte_ops().panel_width, outputs_in_a_group(layer));
}

class QuantizedLayerKernel final : public PackedLayerKernel {
 public:
  QuantizedLayerKernel(const Node& node, const AmxUnit* unit)
      : PackedLayerKernel(node, byte_ops().lanes),
        depth_(product(node.input(kWeights).shape()).constant() / columns()),
        joined_taps_(groups_of(node) == 1 ? taps_in_a_run(node.attributes()) : 1),
        run_(joined_taps_ * node.input(kWeights).dim(by_columns() ? -1 : 0).constant()),
        padded_depth_(depth_ / run_ * round_up(run_, kQuad)),
        panel_width_(panel_width_for(node)),
        group_width_(outputs_in_a_group(node)),
        zeros_(padded(node.attributes().tensor("zeros"), DType::i32)),
        scales_(padded(node.attributes().tensor("scales"), DType::f32)),
        activation_(activation_of(node)) {
    for (int32_t& zero : std::span(zeros_.data<int32_t>(), columns())) {
      zero -= weight_shift();
      needs_row_sums_ |= zero != 0;
    }
    if (unit != nullptr && !needs_row_sums_ && groups_of(node) == 1) tiled_.emplace(*unit, node);
    if (!node.attributes().has("result_zero")) return;
    result_scale_ = static_cast<float>(node.attributes().tensor("result_scale").at(0));
    result_zero_ = static_cast<int32_t>(node.attributes().tensor("result_zero").at(0));
  }

  Launch bind(const Call& call, Stream& stream) const override {
    if (tiled_)
      return tiled_->bind(call, stream, part(kPanels), [this](const Buffers& buffers) { return epilogue_of(buffers); });
    ThreadPool& pool = CpuStream::pool_of(stream);
    const int64_t rows = element_count(call.out[0]) / columns();
    constexpr int64_t kRowsThatHideReading = 4;
    const GemmGrid grid(pool.members_for(std::max(rows, kRowsThatHideReading) * depth_ * columns() / 16), rows,
                        panel_count(), kBlockRows, {});
    const IndirectConv reader(SlidingWindow(call), kBlockRows, {.overread = round_up(run_, kQuad) - run_});
    pool.reserve_scratch(grid.members(), reader.scratch_bytes());
    const Ints runs = reader.offsets(joined_taps_);
    Ints large_places = part(kLargeQuads).to_ints();
    const int64_t quads = ceil_div(run_, kQuad);
    for (int64_t& place : large_places) place = runs.at(place / quads) + place % quads * kQuad;
    return {[=, this, &pool](const Buffers& buffers) {
      const Epilogue epilogue = epilogue_of(buffers);
      grid.run(pool, [&](const GemmGrid::Block& block) {
        void* scratch = pool.scratch_of(block.member);
        multiply(epilogue, block, reader.find(buffers.in<uint8_t>(0), epilogue.operand_zero, block, scratch), runs,
                 large_places);
      });
    }};
  }

 private:
  enum Part : uint8_t { kPanels, kColumnSums, kSmallPairs, kLargeStarts, kLargeQuads, kLargeVectors };

  std::vector<Tensor> packed_from(const Tensor& weights) const override {
    if (tiled_) return {tiled_->packed(weights), column_sums(weights)};
    const Tensor panels = packed_for_vectors(weights);
    std::vector<Tensor> parts{panels, column_sums(weights)};
    std::ranges::copy(take_out_large_weights(panels), std::back_inserter(parts));
    return parts;
  }

  std::vector<size_t> packed_bytes() const override {
    const size_t sums = padded_columns() * sizeof(int32_t);
    if (tiled_) return {tiled_->packed_bytes(), sums};
    return {static_cast<size_t>(padded_depth_ * padded_columns()), sums, static_cast<size_t>(panel_count())};
  }

  /// The kernel's weights are signed.
  int weight_shift() const { return node().input(kWeights).dtype() == DType::u8 ? 128 : 0; }
  int64_t panel_count() const { return ceil_div(columns(), panel_width_); }
  int8_t* panel_at(int64_t column) const { return part(kPanels).data<int8_t>() + column * padded_depth_; }

  bool by_columns() const { return node().attributes().has("kernel"); }

  Tensor column_sums(const Tensor& weights) const {
    const Tensor result = Tensor::filled(DType::i32, {padded_columns()}, 0);
    auto* sums = result.data<int32_t>();
    const uint8_t* from = weights.data<uint8_t>();
    if (by_columns()) {
      for (int64_t i = 0; i < columns(); ++i) sums[i] = signed_sum(from + i * depth_, weight_shift(), depth_);
    } else {
      for (int64_t row = 0; row < depth_; ++row) add_signed(from + row * columns(), weight_shift(), sums, columns());
    }
    for (int64_t i = 0; i < columns(); ++i) sums[i] -= static_cast<int32_t>(depth_ * zeros_.data<int32_t>()[i]);
    return result;
  }

  Tensor packed_for_vectors(const Tensor& weights) const {
    const Tensor panels(DType::i8, {padded_depth_ * padded_columns()});
    std::memset(panels.data(), 0, panels.bytes());
    const int64_t row_stride = by_columns() ? 1 : columns();
    const int64_t column_stride = by_columns() ? depth_ : 1;
    const int shift = weight_shift();
    for (int64_t first = 0; first < columns(); first += panel_width_) {
      const int64_t count = std::min(panel_width_, columns() - first);
      uint8_t* to = panels.data<uint8_t>() + first * padded_depth_;
      for (int64_t row = 0, rows = 0; row < depth_; row += rows, to += kQuad * round_up(count, ops_.lanes)) {
        rows = std::min(kQuad, run_ - row % run_);
        pack_quads(weights.data<uint8_t>() + row * row_stride + first * column_stride, row_stride, column_stride, shift,
                   to, rows, count);
      }
    }
    return panels;
  }

  /// Whether a vector has a pair that is not small.
  bool has_large_pair(const int8_t* vector) const {
    int largest = 0;
    for (int64_t i = 0; i < kQuad * ops_.lanes; i += 2)
      largest = std::max(largest, std::abs(vector[i] + vector[i + 1]));
    return largest > kLargestSmallPair;
  }

  /// Gives the parts from kSmallPairs on. A panel stays whole if so many of its vectors have large pairs that the
  /// slower multiplication, which takes any, is the better.
  std::array<Tensor, 4> take_out_large_weights(const Tensor& panels) const {
    const Tensor flags = Tensor::filled(DType::u8, {panel_count()}, 0);
    const int64_t bytes = kQuad * ops_.lanes;
    const int64_t quads = padded_depth_ / kQuad;
    Ints starts{0};
    Ints large_quads;
    std::vector<int8_t> vectors;
    for (int64_t panel = 0; panel < panel_count(); ++panel) {
      const int64_t column = panel * panel_width_;
      const int64_t across = std::min(panel_width_, padded_columns() - column) / ops_.lanes;
      int8_t* first = panels.data<int8_t>() + column * padded_depth_;
      int64_t large = ops_.has_dot_product ? quads * across : 0;
      for (int64_t i = 0; !ops_.has_dot_product && i < quads * across; ++i) large += has_large_pair(first + i * bytes);
      const bool splits = 2 * large <= quads * across;
      flags.data<uint8_t>()[panel] = splits;
      for (int64_t v = 0; v < across; ++v) {
        for (int64_t quad = 0; splits && quad < quads; ++quad) {
          int8_t* vector = first + (quad * across + v) * bytes;
          if (!has_large_pair(vector)) continue;
          large_quads.push_back(quad);
          for (int64_t i = 0; i < bytes; ++i) vectors.push_back(i % 2 == 0 ? 0 : std::exchange(vector[i], 0));
        }
        starts.push_back(std::ssize(large_quads));
      }
    }
    return {flags, Tensor::of(starts).converted(DType::i32), Tensor::of(large_quads),
            Tensor::copy_of(vectors.data(), DType::i8, {std::ssize(vectors)}, DType::i8)};
  }

  void multiply(const Epilogue& epilogue, const GemmGrid::Block& block, const uint8_t* const* origins, const Ints& runs,
                const Ints& large_places) const {
    std::array<int32_t, kBlockRows> row_sums{};
    std::array<const uint8_t*, kBlockRows> group_origins{};
    for (int64_t panel = block.first_panel; panel < block.last_panel; ++panel) {
      const int64_t column = panel * panel_width_;
      if (panel == block.first_panel || column % group_width_ == 0) {
        const int64_t first_input = column / group_width_ * run_;
        for (int64_t row = 0; row < block.rows; ++row) group_origins[row] = origins[row] + first_input;
        for (int64_t row = 0; needs_row_sums_ && row < block.rows; ++row) {
          row_sums[row] = 0;
          for (const int64_t run : runs) row_sums[row] += ops_.sum(group_origins[row] + run, run_);
        }
      }
      ops_.multiply({.origins = group_origins.data(),
                     .runs = runs,
                     .row_sums = needs_row_sums_ ? row_sums.data() : nullptr,
                     .b = panel_at(column),
                     .next_b = panel_at((panel + 1 < block.last_panel ? panel + 1 : block.first_panel) * panel_width_),
                     .has_small_pairs = part(kSmallPairs).data<uint8_t>()[panel] != 0,
                     .large = {part(kLargeStarts).data<int32_t>() + column / ops_.lanes, large_places.data(),
                               part(kLargeVectors).data<int8_t>()},
                     .first_row = block.first_row,
                     .rows = block.rows,
                     .quads = ceil_div(run_, kQuad),
                     .first_column = column,
                     .columns = std::min(panel_width_, columns() - column),
                     .epilogue = &epilogue});
    }
  }

  Epilogue epilogue_of(const Buffers& buffers) const {
    return {.scales = scales_.data<float>(),
            .operand_scale = *buffers.in<float>(kOperandScale),
            .operand_zero = *buffers.in<uint8_t>(kOperandZero),
            .column_sums = part(kColumnSums).data<int32_t>(),
            .weight_zeros = zeros_.data<int32_t>(),
            .bias = bias(),
            .addend = buffers.input_count > kQuantizedResidual ? buffers.in(kQuantizedResidual) : nullptr,
            .activation = activation_,
            .result = buffers.out(),
            .result_type = node().types()[0].dtype,
            .columns = columns(),
            .result_scale = result_scale_,
            .result_zero = result_zero_,
            .reals = node().types().size() > 1 ? buffers.out<float>(1) : nullptr};
  }

  const ByteOps& ops_ = byte_ops();
  int64_t depth_, joined_taps_, run_, padded_depth_;  // Each run is padded to whole quads.
  int64_t panel_width_, group_width_;
  Tensor zeros_, scales_;
  Activation activation_;
  bool needs_row_sums_ = false;
  std::optional<AmxGemm> tiled_;
  float result_scale_ = 1;
  int32_t result_zero_ = 0;
};

}  // namespace

bool accepts_quantized_layer(const Node& node) {
  // Beyond this depth, a sum could overflow int32.
  constexpr int64_t kDeepest = INT32_MAX / UINT8_MAX / UINT8_MAX;
  return node.is(op::quantized_layer) && node.input(0).dtype() == DType::u8 && node.types()[0].dtype != DType::i8 &&
         node.input(kWeights).is(op::constant) && node.input(kBias).is(op::constant) &&
         panel_width_for(node) % byte_ops().lanes == 0 &&
         product(node.input(kWeights).shape()).constant() / node.input(kBias).dim(0).constant() <= kDeepest;
}

std::unique_ptr<Kernel> compile_quantized_layer(const Node& node, const AmxUnit* unit) {
  return std::make_unique<QuantizedLayerKernel>(node, unit);
}

}  // namespace cntk::cpu
