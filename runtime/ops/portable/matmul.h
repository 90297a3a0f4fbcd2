#pragma once

#include "ops/portable.h"

// NOLINTBEGIN(modernize-avoid-c-arrays): device code has no standard library
namespace cntk::portable {

/// a [batch, m, k] times b [batch, k, n]. An item is a run of columns, which lets a compiler vectorise.
struct MatMul {
  static constexpr int kRun = 64;
  Long m, k, n;

  CNTK_FN void operator()(Index i, const auto* a, const auto* b, auto* out) const {
    const Long runs = (n + kRun - 1) / kRun;
    const Long row = i / runs;
    const Long first = i % runs * kRun;
    const Long count = n - first < kRun ? n - first : kRun;
    decltype(widen(*a) * widen(*b)) sums[kRun] = {};
    for (Long inner = 0; inner < k; ++inner) {
      const auto factor = widen(a[row * k + inner]);
      const auto* line = b + (row / m * k + inner) * n + first;
      for (Long j = 0; j < count; ++j) sums[j] += factor * widen(line[j]);
    }
    for (Long j = 0; j < count; ++j) store(out + row * n + first + j, sums[j]);
  }
};

/// Compressed rows, written out as [rows, width].
struct Densify {
  Long width;

  CNTK_FN void operator()(Index i, const auto* starts, const auto* indices, const auto* values, auto* out) const {
    const Index row = i / Index(width);
    auto sum = accumulator(values);
    for (Long entry = starts[row]; entry < starts[row + 1]; ++entry) {
      if (indices[entry] == i % Index(width)) sum += widen(values[entry]);
    }
    store(out + i, sum);
  }
};

/// Compressed rows times table [.., width], plus bias.
struct Lookup {
  Long width;

  CNTK_FN void operator()(Index i, const auto* starts, const auto* table, const auto* bias, const auto* indices,
                          const auto* values, auto* out) const {
    const Index row = i / Index(width);
    const Index column = i % Index(width);
    auto sum = accumulator(values) + widen(bias[column]);
    for (Long entry = starts[row]; entry < starts[row + 1]; ++entry) {
      sum += widen(values[entry]) * widen(table[indices[entry] * width + column]);
    }
    store(out + i, sum);
  }
};

}  // namespace cntk::portable
// NOLINTEND(modernize-avoid-c-arrays)
