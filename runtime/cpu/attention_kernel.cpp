// Fused attention, tiled over queries.

#include <algorithm>
#include <optional>
#include <utility>

#include "cpu/attention_amx.h"
#include "cpu/kernels.h"
#include "cpu/packed_matrix.h"
#include "cpu/stream.h"
#include "ops/attention.h"
#include "ops/portable/kv_cache.h"

namespace cntk::cpu {
namespace {

/// Attention a block of queries at a time, so that their scores never leave the cache.
class BlockedAttention {
 public:
  /// With a unit, the products are in bfloat16.
  BlockedAttention(const Call& call, const ThreadPool& pool, const AmxUnit* unit)
      : sizes_(call),
        types_{call.input_type(0), call.input_type(1), call.input_type(2), call.output_type()},
        unit_(unit),
        scale_(static_cast<float>(call.attributes().real("scale"))),
        tanh_scale_(static_cast<float>(call.attributes().real_or("tanh_scale", 0))),
        hidden_(call.attributes().flag("hides") ? kHidden : std::numeric_limits<float>::quiet_NaN()),
        is_cached_(call.attributes().has("cached")),
        has_mask_(call.in.size() > kMask),
        has_factors_(call.attributes().flag("has_factors")),
        zero_if_masked_(call.attributes().flag("zero_if_masked")),
        zero_if_nan_(call.attributes().flag("zero_if_nan")),
        // An odd number of cache lines spreads the rows over the cache.
        score_stride_(round_up(sizes_.keys, 2 * kLine) + kLine) {
    constexpr int64_t kScoresInCache = 1 << 15;
    constexpr int64_t kFewestRows = 12;
    constexpr int64_t kMostRows = 48;
    block_rows_ = std::clamp(kScoresInCache / score_stride_ / kFewestRows * kFewestRows, kFewestRows, kMostRows);
    if (unit != nullptr) {
      tiled_.emplace(*unit, sizes_.keys, sizes_.key_width, sizes_.value_width);
      block_rows_ = AmxAttention::kBlock;
    }
    blocks_ = ceil_div(sizes_.queries, block_rows_);
    tasks_ = sizes_.batch * sizes_.heads * blocks_;
    const int64_t work = (sizes_.queries + kFewestRows) * sizes_.keys * (sizes_.key_width + sizes_.value_width) / 8;
    members_ = static_cast<int>(std::min<int64_t>(pool.members_for(sizes_.batch * sizes_.heads * work), tasks_));
    key_floats_ = packs() ? round_up(Panels::floats_for(sizes_.key_width, sizes_.keys), kLine) : 0;
    value_floats_ = packs() ? round_up(Panels::floats_for(sizes_.keys, sizes_.value_width), kLine) : 0;
    if (tiled_) std::tie(key_floats_, value_floats_) = std::pair(tiled_->scratch_bytes() / 4, 0);
    member_floats_ = key_floats_ + value_floats_ + block_rows_ * score_stride_ + round_up(block_rows_, kLine);
  }

  void reserve_scratch(ThreadPool& pool) const { pool.reserve_scratch(members_, member_floats_ * sizeof(float)); }

  void run(const Buffers& buffers, ThreadPool& pool) const {
    if (sizes_.keys == 0) {
      std::fill_n(buffers.out<uint8_t>(), sizes_.batch * sizes_.result.batch_stride * size_of(types_[3]), 0);
      return;
    }
    pool.run(members_, [&](int member) {
      if (tiled_) unit_->begin(AmxUnit::kLineBytes);
      run_tasks(buffers, pool.scratch_of<float>(member), tasks_ * member / members_, tasks_ * (member + 1) / members_);
      if (tiled_) unit_->end();
    });
  }

 private:
  static constexpr int64_t kLine = 16;

  /// The first rows of one block.
  struct Block {
    AmxAttention::Rows queries, keys, values, result;
    const float *mask, *factors;
    int64_t rows, key_count;
  };

  static float* floats(const AmxAttention::Rows& rows, int64_t row = 0) {
    return reinterpret_cast<float*>(rows.first) + row * rows.stride;
  }

  /// A step of a decoder has too few queries to repay packing the keys and values.
  bool packs() const { return sizes_.queries > 3; }

  void run_tasks(const Buffers& buffers, float* scratch, int64_t begin, int64_t end) const {
    float* scores = scratch + key_floats_ + value_floats_;
    const std::byte* packed_from = nullptr;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t row = task % blocks_ * block_rows_;
      const int64_t head = task / blocks_ % sizes_.heads;
      const int64_t key_head = head * sizes_.key_heads / sizes_.heads;
      const int64_t sample = task / blocks_ / sizes_.heads;
      const auto rows_at = [&](size_t role, const AttentionSizes::Rows& rows, int64_t own_head, int64_t first) {
        auto* buffer = static_cast<std::byte*>(role < kMask ? buffers.pointers[role] : buffers.out());
        return AmxAttention::Rows{buffer + rows.at(sample, own_head, first) * size_of(types_[role]), types_[role],
                                  rows.row_stride};
      };
      const auto* cache = is_cached_ ? buffers.in<portable::CacheRow>(1) + sample : nullptr;
      const auto remembered = [&](size_t role, const AttentionSizes::Rows& rows) {
        if (cache == nullptr) return rows_at(role, rows, key_head, 0);
        auto* first =
            cache->head_of<float>(buffers.in<int64_t>(2)[role - 1], sizes_.key_heads, key_head, rows.row_stride);
        return AmxAttention::Rows{reinterpret_cast<std::byte*>(first), DType::f32, rows.row_stride};
      };
      const int64_t mask_start = sizes_.mask.at(sample, head, row) + (cache != nullptr ? cache->first : 0);
      const Block block{rows_at(0, sizes_.query, head, row),
                        remembered(1, sizes_.key),
                        remembered(2, sizes_.value),
                        rows_at(3, sizes_.result, head, row),
                        has_mask_ ? buffers.in<float>(kMask) + mask_start : nullptr,
                        has_factors_ ? buffers.in<float>(kFactors) + mask_start : nullptr,
                        std::min(block_rows_, sizes_.queries - row),
                        cache != nullptr ? static_cast<int64_t>(cache->end) : sizes_.keys};
      const Panels keys{scratch, sizes_.key_width, block.key_count};
      const Panels values{scratch + key_floats_, block.key_count, sizes_.value_width};
      const bool is_new_head = std::exchange(packed_from, block.keys.first) != block.keys.first;
      if (tiled_) {
        if (is_new_head) tiled_->pack(block.keys, block.values, scratch);
        run_tiled(*tiled_, block, scores, scratch);
      } else if (packs()) {
        if (is_new_head) {
          keys.pack(floats(block.keys), 1, sizes_.key.row_stride);
          values.pack(floats(block.values), sizes_.value.row_stride, 1);
        }
        run_packed(block, keys, values, scores);
      } else {
        run_rows(block, scores);
      }
    }
  }

  /// Leaves out the last keys where the mask hides them from every row, as it does padding and the future.
  int64_t visible_keys(const Block& block) const {
    if (block.mask == nullptr) return block.key_count;
    // Beside one score that is not hidden, exp() of one that is gives 0.
    int64_t visible = 0;
    for (int64_t row = sizes_.mask.row_stride == 0 ? 0 : block.rows - 1; row >= 0; --row) {
      const float* mask = block.mask + row * sizes_.mask.row_stride;
      int64_t count = block.key_count;
      while (count > 0 && mask[count - 1] <= kHidden) --count;
      if (count == 0 || mask[count - 1] <= kHidden / 2) return block.key_count;
      visible = std::max(visible, count);
      if (visible == block.key_count) break;
    }
    return visible;
  }

  /// Turns a row of scores into weights, and returns the factor that they still need.
  float weigh(const Block& block, int64_t row, float* scores, int64_t count) const {
    const float* mask = block.mask != nullptr ? block.mask + row * sizes_.mask.row_stride : nullptr;
    if (tanh_scale_ != 0) {
      ops_.scale(scores, tanh_scale_, count);
      ops_.function(Fn::tanh)(scores, scores, scores, scores, count);
    }
    if (has_factors_) ops_.apply_factors(scores, block.factors + row * sizes_.mask.row_stride, count);
    const float total = ops_.unscaled_softmax(scores, scale_, mask, hidden_, count);
    if (total > 0 || !(total == 0 ? zero_if_masked_ : zero_if_nan_)) return 1 / total;
    std::fill_n(scores, count, 0.0F);
    return 0;
  }

  void run_rows(const Block& block, float* scores) const {
    const int64_t visible = visible_keys(block);
    for (int64_t row = 0; row < block.rows; ++row) {
      gemm_ops().times_vector(floats(block.keys), sizes_.key.row_stride, visible, sizes_.key_width,
                              floats(block.queries, row), scores);
      const float factor = weigh(block, row, scores, visible);
      gemm_ops().vector_times(floats(block.values), sizes_.value.row_stride, visible, sizes_.value_width, scores,
                              factor, floats(block.result, row));
    }
  }

  void run_packed(const Block& block, const Panels& keys, const Panels& values, float* scores) const {
    const int64_t visible = visible_keys(block);
    float* factors = scores + block_rows_ * score_stride_;
    keys.multiply({floats(block.queries), sizes_.query.row_stride, scores, score_stride_, block.rows}, 0,
                  ceil_div(visible, Panels::width()));
    for (int64_t row = 0; row < block.rows; ++row)
      factors[row] = weigh(block, row, scores + row * score_stride_, visible);
    values.multiply({.x = scores,
                     .x_stride = score_stride_,
                     .result = floats(block.result),
                     .result_stride = sizes_.result.row_stride,
                     .rows = block.rows,
                     .depth_limit = visible},
                    0, values.count());
    for (int64_t row = 0; row < block.rows; ++row)
      ops_.scale(floats(block.result, row), factors[row], sizes_.value_width);
  }

  void run_tiled(const AmxAttention& head, const Block& block, float* scores, void* scratch) const {
    const int64_t visible = visible_keys(block);
    const AmxAttention::Rows weights{reinterpret_cast<std::byte*>(scores), DType::f32, score_stride_};
    const std::span factors(floats(weights, block_rows_), block.rows);
    head.score(block.queries, block.rows, visible, weights, scratch);
    for (int64_t row = 0; row < block.rows; ++row) factors[row] = weigh(block, row, floats(weights, row), visible);
    head.mix(weights, factors, visible, block.result, scratch);
  }

  const VectorOps& ops_ = vector_ops();
  AttentionSizes sizes_;
  std::array<DType, 4> types_;  // of the queries, keys, values and result
  const AmxUnit* unit_;
  std::optional<AmxAttention> tiled_;
  float scale_;
  float tanh_scale_;  // 0 if there is no cap
  float hidden_;
  bool is_cached_, has_mask_, has_factors_;
  bool zero_if_masked_, zero_if_nan_;
  int members_;
  int64_t score_stride_, block_rows_, blocks_, tasks_, key_floats_, value_floats_, member_floats_;
};

class AttentionKernel final : public Kernel {
 public:
  explicit AttentionKernel(const AmxUnit* unit) : unit_(unit) {}

  Launch bind(const Call& call, Stream& stream) const override {
    ThreadPool& pool = CpuStream::pool_of(stream);
    const BlockedAttention attention(call, pool, unit_);
    attention.reserve_scratch(pool);
    return {[attention, &pool](const Buffers& buffers) { attention.run(buffers, pool); }};
  }

 private:
  const AmxUnit* unit_;
};

}  // namespace

bool accepts_attention(const Node& node) { return node.is(op::attention); }

std::unique_ptr<Kernel> compile_attention(const Node& /*node*/) { return std::make_unique<AttentionKernel>(nullptr); }

bool accepts_half_attention(const Node& node) {
  return node.is(op::attention) && std::ranges::count(node.inputs(), DType::bf16, &Value::dtype) > 0;
}

std::unique_ptr<Kernel> compile_half_attention(const AmxUnit& unit) { return std::make_unique<AttentionKernel>(&unit); }

}  // namespace cntk::cpu
