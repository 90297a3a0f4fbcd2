#pragma once

// The operations that only training makes, and for which devices have kernels of their own.

#include "graph/graph.h"

namespace cntk {

namespace op {
extern const Operation gemm, moments, column_sums, summed_map;
/// These take the attributes of the ConvNHWC or PoolNHWC that they belong to, its operand, and then the gradient of its
/// result. ConvWeightGradient is never transposed. PoolGradient may have the PoolMaxima of its operand for a third.
extern const Operation conv_weight_gradient, pool_gradient;
/// For each window, which of its taps has the first maximum.
extern const Operation pool_maxima;
}  // namespace op

/// The product of two matrices, either of which may be read as its transpose.
Value gemm(const Value& a, const Value& b, bool transpose_a, bool transpose_b);

// A column is a position on the last axis. Each result has a number for each column.

/// The means, and the variances about them.
Values moments(const Value& x);
Value column_sums(const Value& x);
/// The sums of x, and those of x * (y - centers).
Values column_sums(const Value& x, const Value& y, const Value& centers);
/// The same sums, and then x again. x is elementwise code without broadcasting, which the new node takes in.
Values summed_map(const Value& x, const Value& y, const Value& centers);

}  // namespace cntk
