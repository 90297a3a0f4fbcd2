#pragma once

#include "functions/function.h"

namespace cntk::functions {

/// Pairs the parameters and constants of `own` with those that mean the same in `saved`, and have their shapes.
///
/// The graphs may spell their layers differently, as CNTK's and ours do. Then every parameter is paired, but only such
/// constants as are data, and the pairs are proved by scoring both graphs on seeded inputs. Fails if none are.
Substitutions counterparts(const FunctionPtr& own, const FunctionPtr& saved);

}  // namespace cntk::functions
