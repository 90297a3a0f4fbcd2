#pragma once

#include "graph/operation.h"

namespace cntk {

namespace op {
/// Rotary positions (RoPE). Takes x [batch, length, ...], whose "heads" of "width" lie side by side from "column" on,
/// and cosines and sines that broadcast to [batch, length, width or width / 2]. Gives [batch, length, heads * width].
/// Element i of a head turns with element i + width / 2, or with "interleaved", with its neighbour.
extern const Operation rotary;
}  // namespace op

/// Fails unless x [batch, length, ...] has so many columns from `first` on.
void expect_columns(const Type& x, int64_t first, int64_t count);
/// Fails unless these are the cosines and sines for heads of this width.
void expect_angles(const Type& cosines, const Type& sines, int64_t width);

}  // namespace cntk
