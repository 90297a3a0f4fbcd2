#pragma once

#include "graph/operation.h"

namespace cntk {

namespace op {
extern const Operation scatter, non_zero, sort_order, reinterpret;
}  // namespace op

/// `data` with row i of `updates` put into the row that rows[i] names. If `kind` is "replace", the last one wins;
/// otherwise it names the reduction that combines them with the row that is there.
Value scatter(const Value& data, const Value& rows, const Value& updates, const std::string& kind);

/// The int64 positions at which a vector is not zero. `symbol` names their number.
Value non_zero(const Value& flags, const std::string& symbol);

/// For x [outer, items, width], the positions [outer, count] of the first items in sorted order. Items are compared
/// element by element, NaN is the largest number, and the earlier of equals comes first.
Value sort_order(const Value& x, const Dim& count, bool descending);

/// The bits that x has as a `stored`, read as a `wanted`, which must be as wide. Halves are widened.
Value reinterpret(const Value& x, DType stored, DType wanted);

}  // namespace cntk
