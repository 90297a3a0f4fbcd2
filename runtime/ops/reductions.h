#pragma once

#include "graph/operation.h"

namespace cntk {

namespace op {
/// With "first_of_ties", only the first of several equal extremes has a gradient, as in pooling.
extern const Operation reduce;
extern const Operation segment_reduce, accumulate, top_k, softmax;
}  // namespace op

// `kind` is "sum", "mean", "max", "min", "product" or "log_sum_exp".

/// The reduced axes stay, with size 1. The maximum of nothing is the lowest number, and its minimum the highest.
Value reduce(const Value& x, const std::string& kind, Ints axes);
/// Reduces the rows of x that lie between neighbouring offsets. An empty segment gives 0, or 1 for a product.
Value segment_reduce(const Value& x, const Value& offsets, const std::string& kind);

/// Running sums or products along an axis. If `exclusive`, each leaves out the element at its own position.
Value accumulate(const Value& x, const std::string& kind, int axis, bool exclusive, bool reverse);

/// The k largest or smallest along an axis, best first, and their int64 positions.
Values top_k(const Value& x, int axis, int64_t k, bool largest = true);
/// The first position of the largest or smallest. The axis stays, with size 1.
inline Value arg_best(const Value& x, int axis, bool largest = true) { return top_k(x, axis, 1, largest)[1]; }

// Along the last axis.
Value softmax(const Value& x);
Value log_softmax(const Value& x);
Value hardmax(const Value& x);

}  // namespace cntk
