#pragma once

#include "ops/portable.h"

namespace cntk::portable {

enum class Reduction : int { sum, mean, max, min, product, log_sum_exp };

/// For integers too, and without a header that NVRTC lacks.
CNTK_FN bool is_nan(auto x) { return x != x; }  // NOLINT(misc-redundant-expression)

CNTK_FN auto reduce(Reduction kind, const auto* first, Long count, Long step) {
  using Sum = decltype(accumulator(first));
  Sum result = kind == Reduction::product ? 1 : 0;
  if (count == 0) return result;
  if (kind == Reduction::sum || kind == Reduction::mean) {
    auto total = long_accumulator(first);
    for (Long j = 0; j < count; ++j) total += widen(first[j * step]);
    return Sum(kind == Reduction::mean ? total / decltype(total)(count) : total);
  }
  result = Sum(+widen(*first));
  for (Long j = 1; j < count; ++j) {
    const auto value = Sum(+widen(first[j * step]));
    if (kind == Reduction::product) {
      result *= value;
    } else if (is_nan(value) || (kind == Reduction::min ? value < result : value > result)) {
      result = value;
    }
  }
  if constexpr (Sum(0.5) != Sum(0)) {
    if (kind == Reduction::log_sum_exp && result - result == 0) {
      Sum sum = 0;
      for (Long j = 0; j < count; ++j) sum += exp(widen(first[j * step]) - result);
      result += log(sum);
    }
  }
  return result;
}

/// x [outer, extent, inner] over its middle axis.
struct Reduce {
  double lowest, highest;
  Long extent, inner;
  Reduction kind;

  CNTK_FN void operator()(Index i, const auto* x, auto* out) const {
    if (extent == 0 && (kind == Reduction::max || kind == Reduction::min || kind == Reduction::log_sum_exp))
      return store(out + i, kind == Reduction::min ? highest : lowest);
    const auto* first = extent == 0 ? x : x + i / Index(inner) * extent * inner + i % Index(inner);
    store(out + i, reduce(kind, first, extent, inner));
  }
};

/// x [frames, inner] over the frames of each segment.
struct SegmentReduce {
  Long inner;
  Reduction kind;

  CNTK_FN void operator()(Index i, const auto* x, const auto* offsets, auto* out) const {
    const Index segment = i / Index(inner);
    const Long count = offsets[segment + 1] - offsets[segment];
    store(out + i, reduce(kind, x + offsets[segment] * inner + i % Index(inner), count, inner));
  }
};

/// Running sums or products along the middle axis of x [outer, extent, inner].
struct Accumulate {
  Long extent, inner, exclusive, reverse;
  Reduction kind;

  CNTK_FN void operator()(Index i, const auto* x, auto* out) const {
    decltype(accumulator(x)) total = kind == Reduction::product ? 1 : 0;
    const Long step = reverse != 0 ? -inner : inner;
    Long place = (i / Index(inner) * extent + (reverse != 0 ? extent - 1 : 0)) * inner + i % Index(inner);
    for (Long j = 0; j < extent; ++j, place += step) {
      const auto before = total;
      total = kind == Reduction::product ? total * widen(x[place]) : total + widen(x[place]);
      store(out + place, exclusive != 0 ? before : total);
    }
  }
};

/// The k best along the middle axis of x [outer, extent, inner], best first; the earlier of equals wins.
struct TopK {
  Long extent, inner, k;
  int sign;

  CNTK_FN void operator()(Index i, const auto* x, auto* values, auto* indices) const {
    const auto* line = x + i / Index(inner) * extent * inner + i % Index(inner);
    const auto precedes = [&](Long a, Long b) {
      const auto first = widen(line[a * inner]);
      const auto second = widen(line[b * inner]);
      if (is_nan(first) || is_nan(second)) return is_nan(second) && (!is_nan(first) || a < b);
      return first == second ? a < b : (first > second) == (sign > 0);
    };
    const Long begin = i / Index(inner) * k * inner + i % Index(inner);
    // The best so far are a heap, with the worst of them at its root.
    auto* heap = indices + begin;
    const auto sink = [&](Long item, Long place, Long count) {
      for (Long child = 2 * place + 1; child < count; child = 2 * place + 1) {
        if (child + 1 < count && precedes(heap[child * inner], heap[(child + 1) * inner])) ++child;
        if (!precedes(item, heap[child * inner])) break;
        heap[place * inner] = heap[child * inner];
        place = child;
      }
      heap[place * inner] = item;
    };
    const Long count = k < extent ? k : extent;
    for (Long j = count - 1; j >= 0; --j) sink(j, j, count);
    for (Long j = count; j < extent && count > 0; ++j) {
      if (precedes(j, heap[0])) sink(j, 0, count);
    }
    for (Long rank = count - 1; rank >= 0; --rank) {
      const Long worst = heap[0];
      sink(heap[rank * inner], 0, rank);
      heap[rank * inner] = worst;
      store(values + begin + rank * inner, widen(line[worst * inner]));
    }
  }
};

}  // namespace cntk::portable
