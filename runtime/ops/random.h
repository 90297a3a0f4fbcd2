#pragma once

#include "graph/graph.h"

namespace cntk {

namespace op {
extern const Operation random_uniform;
}  // namespace op

/// Numbers in (0, 1) that depend only on the seed, the int64 scalar `call`, and their position.
Value random_uniform(const Value& call, const Type& type, int64_t seed);

}  // namespace cntk
