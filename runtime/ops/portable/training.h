#pragma once

#include "ops/portable.h"

namespace cntk::portable {

/// Writes each row of x over the row of `table` that `rows` names, unless that is negative. An item is a run of
/// columns.
struct PutRows {
  static constexpr int kRun = 16;
  Long width;

  CNTK_FN void operator()(Index i, const auto* x, const auto* rows, auto* table) const {
    const auto runs = Index((width + kRun - 1) / kRun);
    const Long from = i / runs;
    if (rows[from] < 0) return;
    const Long first = Long(i % runs) * kRun;
    const Long last = first + kRun < width ? first + kRun : width;
    for (Long column = first; column < last; ++column)
      store(table + rows[from] * width + column, widen(x[from * width + column]));
  }
};

}  // namespace cntk::portable
