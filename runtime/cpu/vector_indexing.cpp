// Interpolation, arg max and threshold scans.

#include "cpu/vector_indexing.h"

#include <array>

// Highway compiles the rest of this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/vector_indexing.cpp"
#include <hwy/foreach_target.h>

#include "cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cntk::cpu::HWY_NAMESPACE {
namespace {

/// With no fixed number of taps, it is `taps`.
template <int64_t Fixed>
HWY_INLINE void add_rows(const float* const* rows, const float* weights, int64_t taps, bool adds,
                         float* HWY_RESTRICT result, int64_t length) {
  for_vectors(length, [&](int64_t i, auto count) {
    Vec sum = adds ? load(result + i, count) : all(0);
    CNTK_UNROLLED(int64_t t = 0; t < (Fixed != 0 ? Fixed : taps); ++t)
    sum = hn::MulAdd(all(weights[t]), load(rows[t] + i, count), sum);
    store(sum, result + i, count);
  });
}

void weighted_rows(const float* const* rows, const float* weights, int64_t taps, bool adds, float* result,
                   int64_t length) {
  if (taps == 2 && !adds) {
    const std::array<const float*, 2> own_rows{rows[0], rows[1]};
    const std::array<float, 2> own_weights{weights[0], weights[1]};
    return add_rows<2>(own_rows.data(), own_weights.data(), 2, false, result, length);
  }
  taps == 4 ? add_rows<4>(rows, weights, taps, adds, result, length)
            : add_rows<0>(rows, weights, taps, adds, result, length);
}

void weighted_columns(const float* row, const int32_t* indices, const float* weights, int64_t taps, int64_t stride,
                      float* result, int64_t length) {
  for_vectors(length, [&](int64_t i, auto count) {
    Vec sum = all(0);
    for (int64_t at = i; at < i + taps * stride; at += stride) {
      const auto places = hn::BitCast(kInts, load(reinterpret_cast<const float*>(indices) + at, count));
      const auto is_inside = hn::RebindMask(kTag, places > hn::Set(kInts, -1));
      sum = hn::MulAdd(load(weights + at, count), hn::MaskedGatherIndex(is_inside, kTag, row, places), sum);
    }
    store(sum, result + i, count);
  });
}

void weighted_pixels(const float* pixels, int64_t extent, int64_t width, const int64_t* indices, const float* weights,
                     int64_t taps, int64_t stride, float* result, int64_t length) {
  for (int64_t pixel = 0; pixel < length; ++pixel, result += width) {
    for_vectors(width, [&](int64_t i, auto count) {
      Vec sum = all(0);
      for (int64_t at = pixel; at < pixel + taps * stride; at += stride) {
        const bool is_inside = static_cast<uint64_t>(indices[at]) < static_cast<uint64_t>(extent);
        sum = hn::MulAdd(all(weights[at]), is_inside ? load(pixels + indices[at] * width + i, count) : all(0), sum);
      }
      store(sum, result + i, count);
    });
  }
}

/// Of the numbers times the sign. NaN is passed over, and noted.
HWY_INLINE float largest(const float* row, int64_t length, float sign, bool& has_nan) {
  Vec even = all(-kInfinity);
  Vec odd = even;
  auto nan = hn::MaskFalse(kTag);
  const auto take = [&](Vec& best, Vec x) {
    best = hn::IfThenElse(x > best, x, best);
    nan = hn::Or(nan, hn::IsNaN(x));
  };
  int64_t i = 0;
  for (; i + 2 * kLanes <= length; i += 2 * kLanes) {
    take(even, load(row + i) * all(sign));
    take(odd, load(row + i + kLanes) * all(sign));
  }
  for_vectors(length - i, [&](int64_t k, auto count) {
    take(even, padded(load(row + i + k, count) * all(sign), count, -kInfinity));
  });
  has_nan = !hn::AllFalse(kTag, nan);
  return hn::ReduceMax(kTag, hn::Max(even, odd));
}

float extreme(const float* row, int64_t length, float sign) {
  bool has_nan = false;
  const float best = largest(row, length, sign, has_nan) * sign;
  return has_nan ? std::numeric_limits<float>::quiet_NaN() : best;
}

template <class Test>
HWY_INLINE int64_t find(const float* row, int64_t i, int64_t length, const Test& test) {
  for (; i + kLanes <= length; i += kLanes) {
    if (const auto found = test(load(row + i)); !hn::AllFalse(kTag, found))
      return i + hn::FindKnownFirstTrue(kTag, found);
  }
  const auto found = hn::And(test(load(row + i, length - i)), hn::FirstN(kTag, length - i));
  return hn::AllFalse(kTag, found) ? length : i + static_cast<int64_t>(hn::FindKnownFirstTrue(kTag, found));
}

int64_t best_of_row(const float* row, int64_t length, float sign) {
  bool has_nan = false;
  const Vec best = all(largest(row, length, sign, has_nan) * sign);
  const int64_t position = find(row, 0, length, [&](Vec x) { return x == best; });
  return position == length ? 0 : position;
}

int64_t next_better(const float* row, int64_t begin, int64_t length, float sign, float limit) {
  if (limit != limit) return find(row, begin, length, [](Vec x) { return hn::Not(hn::IsNaN(x)); });
  return find(row, begin, length, [&](Vec x) { return x * all(sign) > all(limit * sign); });
}

void best_of_columns(const float* first, int64_t stride, int64_t rows, int64_t columns, float sign, float* values,
                     int64_t* positions) {
  // Row after row over a block of columns, so that memory is read in long runs.
  constexpr int64_t kBlock = 1024;
  std::array<int32_t, kBlock> best_rows;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  for (int64_t begin = 0; begin < columns; begin += kBlock) {
    const int64_t width = std::min(kBlock, columns - begin);
    std::fill_n(best_rows.begin(), (width + kLanes - 1) / kLanes * kLanes, 0);
    std::copy_n(first + begin, width, values + begin);
    for (int32_t row = 1; row < rows; ++row) {
      for_vectors(width, [&](int64_t i, auto count) {
        const Vec x = load(first + row * stride + begin + i, count);
        const Vec best = load(values + begin + i, count);
        const auto wins = hn::AndNot(hn::Or(x * all(sign) <= best * all(sign), hn::IsNaN(x)), hn::FirstN(kTag, kLanes));
        store(hn::IfThenElse(wins, x, best), values + begin + i, count);
        hn::StoreU(hn::IfThenElse(hn::RebindMask(kInts, wins), hn::Set(kInts, row), hn::LoadU(kInts, &best_rows[i])),
                   kInts, &best_rows[i]);
      });
    }
    std::copy_n(best_rows.begin(), width, positions + begin);
  }
}

}  // namespace

const IndexingOps& target_indexing_ops() {
  static const IndexingOps kOps{weighted_rows, weighted_columns, weighted_pixels, extreme,
                                best_of_row,   best_of_columns,  next_better};
  return kOps;
}

}  // namespace cntk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cntk::cpu {

HWY_EXPORT(target_indexing_ops);

const IndexingOps& indexing_ops() { return HWY_DYNAMIC_DISPATCH(target_indexing_ops)(); }

}  // namespace cntk::cpu
#endif
