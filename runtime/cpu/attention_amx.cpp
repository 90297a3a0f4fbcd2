// The two GEMMs of attention, in bfloat16 on AMX.

#include "cpu/attention_amx.h"

#include <algorithm>
#include <array>

#include "base/tensor.h"
#include "cpu/vector_copy.h"
#include "cpu/vector_epilogue.h"

namespace cntk::cpu {
namespace {

constexpr int64_t kBlock = AmxAttention::kBlock;
constexpr int64_t kLines = AmxUnit::kLines;
constexpr int64_t kTileElements = kLines * kBlock;

using BlockOfSums = std::array<float, kBlock * kBlock>;

std::byte* row_of(const AmxAttention::Rows& rows, int64_t row) {
  return rows.first + row * rows.stride * (rows.type == DType::f32 ? 4 : 2);
}

/// Copies rows in bfloat16, each with zeros up to `pitch`.
void stage(const AmxAttention::Rows& rows, int64_t count, int64_t width, uint16_t* to, int64_t pitch) {
  const EpilogueOps& ops = epilogue_ops();
  for (int64_t row = 0; row < count; ++row, to += pitch) {
    if (rows.type == DType::f32) {
      ops.narrow(reinterpret_cast<const float*>(row_of(rows, row)), to, 1, width, pitch);
    } else {
      ops.spread(reinterpret_cast<const uint8_t*>(row_of(rows, row)), reinterpret_cast<uint8_t*>(to), 1, 2 * width,
                 2 * pitch);
    }
  }
}

void interleave(const uint16_t* __restrict even, const uint16_t* __restrict odd, uint16_t* __restrict line) {
  for (int64_t i = 0; i < kLines; ++i) {
    line[2 * i] = even[i];
    line[2 * i + 1] = odd[i];
  }
}

}  // namespace

AmxAttention::AmxAttention(const AmxUnit& unit, int64_t keys, int64_t key_width, int64_t value_width)
    : unit_(&unit),
      keys_(keys),
      key_width_(key_width),
      value_width_(value_width),
      padded_keys_(round_up(keys, kBlock)),
      key_pitch_(round_up(key_width, kBlock)),
      value_pitch_(round_up(value_width, kBlock)) {
  for (int64_t i = 0; i < std::max(padded_keys_, key_pitch_); i += kBlock) steps_.push_back(2 * i);
}

int64_t AmxAttention::scratch_bytes() const {
  return 2 * (padded_keys_ * (key_pitch_ + value_pitch_) + kBlock * std::max({padded_keys_, key_pitch_, value_pitch_}));
}

AmxAttention::Parts AmxAttention::parts_of(void* scratch) const {
  auto* keys = static_cast<uint16_t*>(scratch);
  return {keys, keys + padded_keys_ * key_pitch_, keys + padded_keys_ * (key_pitch_ + value_pitch_)};
}

void AmxAttention::pack(const Rows& keys, const Rows& values, void* scratch) const {
  const Parts parts = parts_of(scratch);
  const auto stage_block = [&](const Rows& rows, int64_t first, int64_t width, int64_t pitch) {
    const int64_t count = std::min(kBlock, keys_ - first);
    stage({row_of(rows, first), rows.type, rows.stride}, count, width, parts.staged, pitch);
    std::fill(parts.staged + count * pitch, parts.staged + kBlock * pitch, 0);
  };
  for (int64_t first = 0; first < keys_; first += kBlock) {
    // A tile of keys is their transpose, with two elements taken as one.
    stage_block(keys, first, key_width_, key_pitch_);
    for (int64_t tile = 0; tile < key_pitch_ / kLines; ++tile) {
      const uint16_t* from = parts.staged + tile % 2 * kLines * key_pitch_ + tile / 2 * kBlock;
      uint16_t* to = parts.keys + first * key_pitch_ + tile * kTileElements;
      copy_ops().transpose(reinterpret_cast<const float*>(from), key_pitch_ / 2, reinterpret_cast<float*>(to), kLines,
                           kLines, kLines);
    }
    stage_block(values, first, value_width_, value_pitch_);
    for (int64_t tile = 0; tile < value_pitch_ / kLines; ++tile) {
      const uint16_t* from = parts.staged + tile * kLines;
      uint16_t* to = parts.values + (tile / 2 * padded_keys_ + first) * kBlock + tile % 2 * kTileElements;
      for (int64_t row = 0; row < kBlock; row += 2)
        interleave(from + row * value_pitch_, from + (row + 1) * value_pitch_, to + row * kLines);
    }
  }
}

void AmxAttention::multiply(const uint16_t* inputs, int64_t depth, const uint16_t* weights, float* sums) const {
  unit_->multiply({.is_bytes = false,
                   .step_bytes = AmxUnit::kLineBytes,
                   .upper = reinterpret_cast<const std::byte*>(inputs),
                   .lower = reinterpret_cast<const std::byte*>(inputs + kLines * depth),
                   .line_stride = 2 * depth,
                   .steps = std::span(steps_).first(depth / kBlock),
                   .weights = reinterpret_cast<const std::byte*>(weights),
                   .has_right_tile = true,
                   .sums = sums});
}

void AmxAttention::score(const Rows& queries, int64_t count, int64_t visible, const Rows& scores, void* scratch) const {
  const Parts parts = parts_of(scratch);
  stage(queries, count, key_width_, parts.staged, key_pitch_);
  alignas(AmxUnit::kLineBytes) BlockOfSums sums;
  for (int64_t first = 0; first < visible; first += kBlock) {
    multiply(parts.staged, key_pitch_, parts.keys + first * key_pitch_, sums.data());
    copy_ops().copy(sums.data(), kBlock, reinterpret_cast<float*>(scores.first) + first, scores.stride, count, kBlock);
  }
}

void AmxAttention::mix(const Rows& weights, std::span<const float> factors, int64_t visible, const Rows& result,
                       void* scratch) const {
  const Parts parts = parts_of(scratch);
  const int64_t depth = round_up(visible, kBlock);
  stage(weights, std::ssize(factors), visible, parts.staged, depth);
  alignas(AmxUnit::kLineBytes) BlockOfSums sums;
  for (int64_t first = 0; first < value_width_; first += kBlock) {
    multiply(parts.staged, depth, parts.values + first * padded_keys_, sums.data());
    const int64_t width = std::min(kBlock, value_width_ - first);
    for (int64_t row = 0; row < std::ssize(factors); ++row) {
      float* sum = &sums[row * kBlock];
      vector_ops().scale(sum, factors[row], width);
      if (result.type == DType::f32) {
        std::copy_n(sum, width, reinterpret_cast<float*>(row_of(result, row)) + first);
      } else {
        epilogue_ops().narrow(sum, reinterpret_cast<uint16_t*>(row_of(result, row)) + first, 1, width, width);
      }
    }
  }
}

}  // namespace cntk::cpu
