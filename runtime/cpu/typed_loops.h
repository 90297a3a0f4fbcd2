#pragma once

#include "cpu/vector_ops.h"

// Scalar functions and casts over runs of the common types. The pointers of a Function are then to that type.
namespace cntk::cpu {

bool has_loops(DType type);
VectorOps::Function loop_of(Fn fn, DType type);
VectorOps::Function cast_loop(DType from, DType to);

// Common pairs of steps as one loop, with the same results. Each is null where there is none.

/// second(first(a, b), c) in float32.
VectorOps::Function chained_loop(Fn first, Fn second);
/// A comparison of a and b, cast to another type.
VectorOps::Function comparing_loop(Fn fn, DType from, DType to);
/// In float32, a < b ? c : a; or with `keeps_larger`, a < b ? b : c.
VectorOps::Function choosing_loop(bool keeps_larger);

}  // namespace cntk::cpu
