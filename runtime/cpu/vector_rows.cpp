// Softmax and layer normalisation. Each pass over a row waits for the sum of the one before, so several rows are taken
// at once, and fill each other's waits.

#include "cpu/vector_rows.h"

#include <array>
#include <cmath>

#include "cpu/vector_copy.h"
#include "cpu/vector_ops.h"

// Highway compiles the rest of this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/vector_rows.cpp"
#include <hwy/foreach_target.h>

#include "cpu/vector_math-inl.h"

// NOLINTBEGIN(modernize-avoid-c-arrays): vector types can't be template arguments
HWY_BEFORE_NAMESPACE();
namespace cntk::cpu::HWY_NAMESPACE {
namespace {

constexpr int kTogether = 4;

/// Calls work(row, place, count) for each vector of the columns [begin, end) of each row.
template <int Rows>
HWY_INLINE void for_rows(int64_t length, int64_t begin, int64_t end, const auto& work) {
  for_vectors(end - begin, [&](int64_t i, auto count) {
    CNTK_UNROLLED(int row = 0; row < Rows; ++row) work(row, row * length + begin + i, count);
  });
}

/// The sum of term(row, place, count) over each row, and that of its square. What is not used costs nothing.
template <int Rows>
struct Totals {
  HWY_INLINE Totals(int64_t length, const auto& term) {
    for (int64_t begin = 0; begin < length; begin += kShortSum * kLanes) {
      Vec parts[Rows][2];
      CNTK_UNROLLED(auto& part : parts) part[0] = part[1] = all(0);
      for_rows<Rows>(length, begin, std::min(length, begin + kShortSum * kLanes),
                     [&](int row, int64_t place, auto count) {
                       const Vec x = padded(term(row, place, count), count, 0);
                       parts[row][0] += x;
                       parts[row][1] = hn::MulAdd(x, x, parts[row][1]);
                     });
      CNTK_UNROLLED(int row = 0; row < Rows; ++row) {
        sums[row] += hn::ReduceSum(kTag, parts[row][0]);
        squares[row] += hn::ReduceSum(kTag, parts[row][1]);
      }
    }
  }

  std::array<double, Rows> sums{}, squares{};
};

template <int Rows>
HWY_FLATTEN void softmax_of(const float* x, float* result, int64_t length, RowOps::Softmax kind) {
  using enum RowOps::Softmax;
  Vec largest[Rows];
  CNTK_UNROLLED(Vec & each : largest) each = all(-kInfinity);
  for_rows<Rows>(length, 0, length, [&](int row, int64_t place, auto count) {
    largest[row] = hn::Max(largest[row], padded(load(x + place, count), count, -kInfinity));
  });
  Vec shifts[Rows];
  CNTK_UNROLLED(int row = 0; row < Rows; ++row) {
    shifts[row] = largest[row] = hn::MaxOfLanes(kTag, largest[row]);
    if (kind == log_sum_exp) shifts[row] = hn::IfThenElseZero(hn::IsFinite(largest[row]), largest[row]);
  }
  const Totals<Rows> totals(length, [&](int row, int64_t place, auto count) {
    const Vec power = exponential_of_negative(load(x + place, count) - shifts[row]);
    if (kind == plain) store(power, result + place, count);
    return power;
  });
  Vec adjustments[Rows];
  CNTK_UNROLLED(int row = 0; row < Rows; ++row) {
    const auto total = static_cast<float>(totals.sums[row]);
    adjustments[row] = all(kind == plain ? 1 / total : std::log(total));
    if (kind == log_sum_exp) result[row] = hn::GetLane(largest[row] + adjustments[row]);
  }
  if (kind == log_sum_exp) return;
  for_rows<Rows>(length, 0, length, [&](int row, int64_t place, auto count) {
    store(kind == plain ? load(result + place, count) * adjustments[row]
                        : load(x + place, count) - shifts[row] - adjustments[row],
          result + place, count);
  });
}

HWY_INLINE Vec logarithm_of(Vec x) {
  HWY_ALIGN float numbers[kLanes];
  store(x, numbers);
  vector_ops().function(Fn::log)(numbers, numbers, numbers, numbers, kLanes);
  return load(numbers);
}

/// Rows that are too short to fill vectors are turned into columns, so many at a time.
constexpr int64_t kTurnedRows = 64;
constexpr int64_t kLongestTurned = 4 * kLanes - 1;

HWY_FLATTEN void softmax_of_short_rows(const float* x, float* result, int64_t length, bool takes_logarithm) {
  HWY_ALIGN float columns[kLongestTurned * kTurnedRows];
  copy_ops().transpose(x, length, columns, kTurnedRows, kTurnedRows, length);
  for (float* first = columns; first < columns + kTurnedRows; first += kLanes) {
    const auto for_each = [&](const auto& work) {
      for (int64_t i = 0; i < length; ++i) work(first + i * kTurnedRows);
    };
    Vec largest = all(-kInfinity);
    for_each([&](float* place) { largest = hn::Max(largest, load(place)); });
    Vec total = all(0);
    for_each([&](float* place) {
      const Vec shifted = load(place) - largest;
      const Vec power = exponential_of_negative(shifted);
      store(takes_logarithm ? shifted : power, place);
      total += power;
    });
    const Vec adjustment = takes_logarithm ? logarithm_of(total) : all(1) / total;
    for_each(
        [&](float* place) { store(takes_logarithm ? load(place) - adjustment : load(place) * adjustment, place); });
  }
  copy_ops().transpose(columns, kTurnedRows, result, length, length, kTurnedRows);
}

void softmax(const float* x, float* result, int64_t rows, int64_t length, RowOps::Softmax kind) {
  const int64_t step = kind == RowOps::Softmax::log_sum_exp ? 1 : length;
  int64_t row = 0;
  for (; kind != RowOps::Softmax::log_sum_exp && length <= kLongestTurned && row + kTurnedRows <= rows;
       row += kTurnedRows)
    softmax_of_short_rows(x + row * length, result + row * length, length, kind == RowOps::Softmax::logarithm);
  for (; row + kTogether <= rows; row += kTogether)
    softmax_of<kTogether>(x + row * length, result + row * step, length, kind);
  for (; row < rows; ++row) softmax_of<1>(x + row * length, result + row * step, length, kind);
}

template <int Rows>
HWY_FLATTEN void normalize_some(const float* x, const float* scale, const float* bias, float* result, int64_t length,
                                float epsilon, bool centered) {
  const double share = 1 / static_cast<double>(length);
  Vec means[Rows];
  CNTK_UNROLLED(Vec & mean : means) mean = all(0);
  if (centered) {
    const Totals<Rows> totals(length, [&](int, int64_t place, auto count) { return load(x + place, count); });
    CNTK_UNROLLED(int row = 0; row < Rows; ++row) means[row] = all(static_cast<float>(totals.sums[row] * share));
  }
  const auto deviation = [&](int row, int64_t place, auto count) { return load(x + place, count) - means[row]; };
  const Totals<Rows> totals(length, deviation);
  Vec corrections[Rows];
  Vec factors[Rows];
  CNTK_UNROLLED(int row = 0; row < Rows; ++row) {
    // What the mean has lost to rounding may be as large as the deviations are.
    const double error = centered ? totals.sums[row] * share : 0;
    const auto variance = static_cast<float>(std::max(totals.squares[row] * share - error * error, 0.0));
    corrections[row] = all(static_cast<float>(error));
    factors[row] = all(1) / hn::Sqrt(all(variance + epsilon));
  }
  for_rows<Rows>(length, 0, length, [&](int row, int64_t place, auto count) {
    const Vec normal = (deviation(row, place, count) - corrections[row]) * factors[row];
    const int64_t column = place - row * length;
    store(hn::MulAdd(normal, load(scale + column, count), load(bias + column, count)), result + place, count);
  });
}

void normalize(const float* x, const float* scale, const float* bias, float* result, int64_t rows, int64_t length,
               float epsilon, bool centered) {
  int64_t row = 0;
  for (; row + kTogether <= rows; row += kTogether)
    normalize_some<kTogether>(x + row * length, scale, bias, result + row * length, length, epsilon, centered);
  for (; row < rows; ++row)
    normalize_some<1>(x + row * length, scale, bias, result + row * length, length, epsilon, centered);
}

}  // namespace

const RowOps& target_rows() {
  static constexpr RowOps kOps{softmax, normalize};
  return kOps;
}

}  // namespace cntk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
// NOLINTEND(modernize-avoid-c-arrays)

#if HWY_ONCE
namespace cntk::cpu {

HWY_EXPORT(target_rows);

const RowOps& row_ops() { return HWY_DYNAMIC_DISPATCH(target_rows)(); }

}  // namespace cntk::cpu
#endif
