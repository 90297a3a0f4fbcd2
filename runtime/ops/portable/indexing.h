#pragma once

#include "ops/portable.h"

namespace cntk::portable {

/// data [outer, extent, inner] at indices [count]. An index out of range gives `fill`.
struct Gather {
  double fill;
  Long extent, count, inner;

  CNTK_FN void operator()(Index i, const auto* data, const auto* indices, auto* out) const {
    const Index row = i / Index(inner);
    const Long index = indices[row % Index(count)];
    if (index < 0 || index >= extent) return store(out + i, fill);
    store(out + i, widen(data[(row / Index(count) * extent + index) * inner + i % Index(inner)]));
  }
};

}  // namespace cntk::portable
