#pragma once

#include <vector>

#include "base/dtype.h"
#include "cpu/amx.h"

namespace cntk::cpu {

/// The two products of one head of attention, in bfloat16 on a matrix unit. Each thread has a scratch memory of its
/// own.
class AmxAttention {
 public:
  /// The most queries at a time.
  static constexpr int64_t kBlock = 2 * AmxUnit::kLines;

  /// In float32 or bfloat16. The stride counts elements.
  struct Rows {
    std::byte* first;
    DType type;
    int64_t stride;
  };

  AmxAttention(const AmxUnit& unit, int64_t keys, int64_t key_width, int64_t value_width);

  int64_t scratch_bytes() const;
  void pack(const Rows& keys, const Rows& values, void* scratch) const;
  /// Gives the scores of the first `visible` keys, and of as many more as fill a block.
  void score(const Rows& queries, int64_t count, int64_t visible, const Rows& scores, void* scratch) const;
  /// Adds up the values by their weights, and multiplies each row by its factor.
  void mix(const Rows& weights, std::span<const float> factors, int64_t visible, const Rows& result,
           void* scratch) const;

 private:
  /// In elements, each padded to whole blocks.
  struct Parts {
    uint16_t *keys, *values, *staged;
  };

  Parts parts_of(void* scratch) const;
  void multiply(const uint16_t* inputs, int64_t depth, const uint16_t* weights, float* sums) const;

  const AmxUnit* unit_;
  int64_t keys_, key_width_, value_width_;
  int64_t padded_keys_, key_pitch_, value_pitch_;
  std::vector<int64_t> steps_;
};

}  // namespace cntk::cpu
