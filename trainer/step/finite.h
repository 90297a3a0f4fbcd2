#pragma once

#include "ops/elementwise.h"

namespace cntk {

/// NaN wherever x is not finite, so that a sum over many elements still tells.
inline Value zero_if_finite(const Value& x) { return call(Fn::sub, {x, x}); }

inline Value is_finite(const Value& x) { return call(Fn::equal, {zero_if_finite(x), number(x, 0)}); }

}  // namespace cntk
