#pragma once

#include "graph/operation.h"

namespace cntk {

namespace op {
extern const Operation reshape, transpose, slice, concat, gather, check_index, pad_index, one_hot, range_to;
}  // namespace op

// Axes may count from the end. A builder returns its operand when there is nothing to do.

Value reshape(const Value& x, const Shape& shape);
/// Inserts, or removes, an axis of size 1.
Value unsqueeze(const Value& x, int axis);
Value squeeze(const Value& x, int axis);
/// Keeps the axes before `axis`, and merges the rest into one.
Value flatten_from(const Value& x, int axis);

/// Axis i of the result is axis permutation[i] of x.
Value transpose(const Value& x, const Ints& permutation);
Value move_axis(const Value& x, int from, int to);
Ints inverse_permutation(const Ints& permutation);

/// `count` positions, from `start` on, `step` apart.
Value slice(const Value& x, int axis, const Dim& start, const Dim& count, int64_t step = 1);
Value concat(Values parts, int axis);

/// Replaces an axis of `data` with the axes of int64 `indices`. An index out of range gives `fill`.
Value gather(const Value& data, const Value& indices, int axis = 0, double fill = 0);
/// Indices of any type as int64. One outside [0, extent) fails the run; with `wrap`, negative ones count from the end.
Value checked_index(const Value& indices, const Dim& extent, bool wrap);
/// The error that CheckIndex gives.
[[noreturn]] void reject_index(int64_t index, int64_t extent);

/// `mode` is "constant", "edge", "reflect" or "symmetric". Negative amounts crop.
Value pad(const Value& x, int axis, int64_t before, int64_t after, const std::string& mode, double fill = 0);

/// Appends an axis of `depth` that is 1 at each index, and 0 elsewhere. An index out of range gives only zeros.
Value one_hot(const Value& indices, int64_t depth, DType dtype);
/// 0, 1, ... count - 1, as int64.
Value iota(const Dim& count);
/// The same, for an int64 scalar that is known only at run time. `symbol` names the count.
Value range_to(const Value& count, const std::string& symbol);

}  // namespace cntk
