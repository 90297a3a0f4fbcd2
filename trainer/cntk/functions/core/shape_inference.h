#pragma once

#include "functions/function.h"

namespace cntk::functions {

/// Whether the shape is known, and has this size, such as kInferred or kFree.
bool has_size(const VariableType& type, int64_t size);

/// Gives the results of `functions`, which are in the order of functions_behind(), the types that their operands imply,
/// and settles the sizes that parameters leave open. With `tolerant`, a function that can't be computed is no error.
void infer_types(const std::vector<FunctionPtr>& functions, bool tolerant = false);

}  // namespace cntk::functions
