#pragma once

// Operations that exist only to have a gradient of their own.

#include "graph/graph.h"

namespace cntk {

namespace op {
extern const Operation stop_gradient, rescale;
}  // namespace op

/// x, as a constant.
Value stop_gradient(const Value& x);

/// Zeros in the shape of x, whose gradient is that of x.
Value gradient_only(const Value& x);

/// (x - centers) * factors + shifts, with vectors along the last axis. One pass over x gives all of their gradients.
Value rescale(const Value& x, const Value& centers, const Value& factors, const Value& shifts);

/// Replaces these operations with what they compute, so that they don't stand in the way of fusion.
void drop_markers(Graph& graph);

}  // namespace cntk
