#pragma once

#include "cpu/vector_ops.h"

// Scalar functions and casts over runs of the common types. The pointers of a Function are then to that type.
namespace cntk::cpu {

bool has_loops(DType type);
VectorOps::Function loop_of(Fn fn, DType type);
VectorOps::Function cast_loop(DType from, DType to);

}  // namespace cntk::cpu
