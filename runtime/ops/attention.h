#pragma once

#include <array>

#include "graph/operation.h"

namespace cntk {

namespace op {
/// softmax("scale" * queries * keys' * factors + mask) * values for each of "heads", as [batch, queries, heads *
/// width].
///
/// Queries, keys and values are each [batch, heads, length, width] if their entry in "columns" is negative. Otherwise
/// they are [batch, length, ...], and their heads lie side by side from that column on, as a projection leaves them.
/// "widths" are those of a key and of a value. Runs of neighbouring heads share one of "key_heads".
/// With "zero_if_masked", a query whose scores are all minus infinity gives zeros instead of NaN. With
/// "zero_if_nan" as well, so does one with any other reason for NaN.
/// With "tanh_scale", queries * keys' is multiplied by that and goes through tanh first, which is soft capping.
///
/// The mask is optional; it has four axes, and broadcasts to [batch, heads, queries, keys]. With "has_factors", the
/// factors follow it, and have its shape. A score is replaced by the mask, even if it is NaN, where its factor is 0,
/// and with "hides", where the mask is kHidden or less. See attention_masks.h for "mask_code".
///
/// With "cached", which is the number of keys, a KV cache's table and the places of two of its parts stand for the keys
/// and values; see kv_cache.h. Keys that a sequence does not have there are left out.
extern const Operation attention;
}  // namespace op

constexpr size_t kMask = 3;
constexpr size_t kFactors = 4;

/// Added to this, any ordinary score is lost in the rounding.
constexpr float kHidden = -1e30F;

/// Softmax along the last axis, but zeros for a row of minus infinity. The passes fuse it into an Attention.
Value masked_softmax(const Value& scores);

/// An Attention node, in the numbers of one call.
struct AttentionSizes {
  explicit AttentionSizes(const Call& call);

  /// Where the rows of an operand lie, in elements. A mask's strides are 0 where it broadcasts.
  struct Rows {
    int64_t offset, batch_stride, head_stride, row_stride;

    int64_t at(int64_t sample, int64_t head, int64_t row) const {
      return offset + sample * batch_stride + head * head_stride + row * row_stride;
    }
  };

  int64_t batch, heads, key_heads, queries, keys, key_width, value_width;
  Rows query, key, value, mask{}, result;
};

}  // namespace cntk
