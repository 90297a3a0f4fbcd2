#include "cpu/vector_ops.h"

#include <algorithm>
#include <cmath>

// Highway compiles the rest of this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/vector_ops.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include "cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cntk::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vec truth(hn::Mask<Tag> mask) { return hn::IfThenElseZero(mask, all(1)); }

HWY_INLINE Vec logarithm(Vec x) {
  const Vec special = hn::IfThenElse(x == all(0), all(-kInfinity), hn::IfThenElse(x < all(0), hn::NaN(kTag), x));
  return hn::IfThenElse(hn::And(x > all(0), x < all(kInfinity)), hn::Log(kTag, x), special);
}

/// exp for gates, where a result beyond 1e37 or under 1e-37 is as good as exact.
HWY_INLINE Vec bounded_exp(Vec x) { return power_of_two(clamped(x * all(kLog2E), all(-124), all(124))); }

HWY_INLINE Vec sigmoid(Vec x) { return all(1) / (all(1) + bounded_exp(hn::Neg(x))); }

HWY_INLINE Vec hyperbolic_tangent(Vec x) {
  const Vec fall = exponential_less_one(hn::Abs(x) * all(-2));
  return hn::CopySign(fall / (fall + all(2)), x);
}

HWY_INLINE Vec log_of_sum(Vec a, Vec b) {
  // Equal infinities are no distance apart.
  const Vec ratio = exponential_of_negative(hn::IfThenZeroElse(a == b, hn::Neg(hn::Abs(a - b))));
  // log(1 + r) = 2 atanh(s / 2)
  const Vec s = ratio / hn::MulAdd(ratio, all(0.5F), all(1));
  const Vec series = polynomial(s * s, 1.0F / 53248, 1.0F / 11264, 1.0F / 2304, 1.0F / 448, 1.0F / 80, 1.0F / 12, 1.0F);
  return hn::MulAdd(s, series, hn::Max(a, b));
}

/// Beyond this, the tail of the normal distribution is under 1e-9.
constexpr float kLongestTail = 6;

/// The chance that a normal variable exceeds x, within 1e-7, from a fit to its logarithm.
HWY_INLINE Vec normal_tail(Vec x) {
  return power_of_two(polynomial(x, 6.11935656e-06F, -3.24802687e-05F, -0.000494699874F, 0.00750825795F, -0.0527846608F,
                                 -0.459120312F, -1.15111496F, -0.999999822F));
}

HWY_INLINE Vec error_function(Vec x) {
  const Vec square = x * x;
  const Vec series = polynomial(square, 1.0F / 216, -1.0F / 42, 1.0F / 10, -1.0F / 3, 1.0F) * all(1.12837917F);
  const Vec tail = normal_tail(clamped(hn::Abs(x) * all(std::numbers::sqrt2_v<float>), all(0), all(kLongestTail)));
  return hn::IfThenElse(square < all(0.16F), series * x, hn::CopySign(all(1) - all(2) * tail, x));
}

HWY_INLINE Vec gelu_of(Vec x) {
  const Vec size = hn::Min(hn::Abs(x), all(kLongestTail));
  return hn::NegMulAdd(size, normal_tail(size), relu(x));
}

/// x * sigmoid(gate)
HWY_INLINE Vec gated(Vec x, Vec gate) {
  const Vec power = power_of_two(clamped(gate * all(-kLog2E), all(-124), all(124)));
  return hn::IfThenZeroElse(gate < all(-64), x) / (all(1) + power);
}

template <Fn fn>
HWY_INLINE Vec apply_to_vectors([[maybe_unused]] Vec a, [[maybe_unused]] Vec b, [[maybe_unused]] Vec c) {
  if constexpr (fn == Fn::neg) return all(0) - a;
  if constexpr (fn == Fn::abs) return hn::Abs(a);
  if constexpr (fn == Fn::relu) return relu(a);
  if constexpr (fn == Fn::floor) return hn::Floor(a);
  if constexpr (fn == Fn::ceil) return hn::Ceil(a);
  if constexpr (fn == Fn::round) return hn::Round(a);
  if constexpr (fn == Fn::sign) return hn::IfThenElse(hn::Abs(a) > all(0), hn::CopySign(all(1), a), a);
  if constexpr (fn == Fn::erf) return error_function(a);
  if constexpr (fn == Fn::gelu) return gelu_of(a);
  if constexpr (fn == Fn::gelu_tanh) return gated(a, a * polynomial(a * a, 0.0713548163F, 1.59576912F));
  if constexpr (fn == Fn::silu) return gated(a, a);
  if constexpr (fn == Fn::relu6) return clamped(a, all(0), all(6));
  if constexpr (fn == Fn::hard_swish) return a * hn::Min(hn::Max(polynomial(a, 1.0F / 6, 0.5F), all(0)), all(1));
  if constexpr (fn == Fn::exp) return exponential(a);
  if constexpr (fn == Fn::log) return logarithm(a);
  if constexpr (fn == Fn::sqrt) return hn::Sqrt(a);
  if constexpr (fn == Fn::sigmoid) return sigmoid(a);
  if constexpr (fn == Fn::tanh) return hyperbolic_tangent(a);
  if constexpr (fn == Fn::elu) return hn::IfThenElse(a < all(0), exponential_less_one(a), a);
  if constexpr (fn == Fn::guarded_log) return hn::IfThenElse(a < all(1e-37F), all(-85.1F), logarithm(a));
  if constexpr (fn == Fn::guarded_sqrt) return hn::Sqrt(relu(a));
  if constexpr (fn == Fn::guarded_reciprocal) return hn::IfThenZeroElse(a == all(0), all(1) / a);
  if constexpr (fn == Fn::log_add_exp) return log_of_sum(a, b);
  if constexpr (fn == Fn::add) return a + b;
  if constexpr (fn == Fn::sub) return a - b;
  if constexpr (fn == Fn::mul) return a * b;
  if constexpr (fn == Fn::div) return a / b;
  if constexpr (fn == Fn::min) return hn::IfThenElse(hn::Or(a < b, hn::IsNaN(a)), a, b);
  if constexpr (fn == Fn::max) return larger(a, b);
  if constexpr (fn == Fn::equal) return truth(a == b);
  if constexpr (fn == Fn::not_equal) return truth(hn::Not(a == b));
  if constexpr (fn == Fn::less) return truth(a < b);
  if constexpr (fn == Fn::less_equal) return truth(a <= b);
  if constexpr (fn == Fn::greater) return truth(a > b);
  if constexpr (fn == Fn::greater_equal) return truth(a >= b);
  if constexpr (fn == Fn::select) return hn::IfThenElse(a == all(0), c, b);
  if constexpr (fn == Fn::clip) return clip(a, b, c);
}

template <Fn fn>
HWY_FLATTEN void apply_vectorized(const float* a, const float* b, const float* c, float* result, int64_t length) {
  map_vectors(result, length, [&](int64_t i, auto count) {
    return apply_to_vectors<fn>(load(a + i, count), load(b + i, count), load(c + i, count));
  });
}

/// a^b for a positive a. In float32, the error of the logarithm would be multiplied by b.
HWY_INLINE Vec positive_power(Vec a, Vec b) {
  const hn::Repartition<double, Tag> wide;
  const hn::Half<Tag> half;
  const auto power = [&](auto x, auto y) { return hn::DemoteTo(half, hn::Exp(wide, y * hn::Log(wide, x))); };
  return hn::Combine(kTag, power(hn::PromoteUpperTo(wide, a), hn::PromoteUpperTo(wide, b)),
                     power(hn::PromoteLowerTo(wide, a), hn::PromoteLowerTo(wide, b)));
}

/// The same for a small b, where float32 will do if the exponent of a is multiplied apart from its fraction.
HWY_INLINE Vec modest_power(Vec a, Vec b) {
  const auto bits = hn::BitCast(kInts, a);
  const auto exponent = hn::ShiftRight<23>(bits - hn::BitCast(kInts, all(std::numbers::sqrt2_v<float> / 2)));
  const Vec fraction = hn::BitCast(kTag, bits - hn::ShiftLeft<23>(exponent));
  // log(f) = 2 atanh(s)
  const Vec s = (fraction - all(1)) / (fraction + all(1));
  const Vec rest =
      b * s * polynomial(s * s, 2 * kLog2E / 9, 2 * kLog2E / 7, 2 * kLog2E / 5, 2 * kLog2E / 3, 2 * kLog2E);
  const Vec whole = hn::Round(b * hn::ConvertTo(kTag, exponent));
  return hn::MulByFloorPow2(power_of_two(hn::MulSub(b, hn::ConvertTo(kTag, exponent), whole) + rest), whole);
}

/// Whether the vector form holds for these operands, and its result.
template <Fn fn>
HWY_INLINE bool apply_in_domain(Vec a, [[maybe_unused]] Vec b, Vec& result) {
  const auto within = [](Vec x, float low, float high) {
    return hn::AllTrue(kTag, hn::And(x > all(low), x < all(high)));
  };
  // Further out, their reduction of the angle loses digits.
  constexpr float kWidestAngle = 4096;
  constexpr float kWidestTangent = 4;
  if constexpr (fn == Fn::sin) return result = hn::Sin(kTag, a), within(a, -kWidestAngle, kWidestAngle);
  if constexpr (fn == Fn::cos) return result = hn::Cos(kTag, a), within(a, -kWidestAngle, kWidestAngle);
  if constexpr (fn == Fn::tan)
    return result = hn::Sin(kTag, a) / hn::Cos(kTag, a), within(a, -kWidestTangent, kWidestTangent);
  if constexpr (fn == Fn::asin) return result = hn::Asin(kTag, a), within(a, -1, 1);
  if constexpr (fn == Fn::acos) return result = hn::Acos(kTag, a), within(a, -1, 1);
  if constexpr (fn == Fn::atan) return result = hn::Atan(kTag, a), within(a, -kInfinity, kInfinity);
  if constexpr (fn == Fn::sinh) return result = hn::Sinh(kTag, a), within(a, -80, 80);
  if constexpr (fn == Fn::cosh)
    return result = (hn::Exp(kTag, a) + hn::Exp(kTag, hn::Neg(a))) * all(0.5F), within(a, -80, 80);
  if constexpr (fn == Fn::asinh) return result = hn::Asinh(kTag, a), within(a, -1e18F, 1e18F);
  if constexpr (fn == Fn::acosh) return result = hn::Acosh(kTag, a), within(a, 1, 1e18F);
  if constexpr (fn == Fn::atanh) return result = hn::Atanh(kTag, a), within(a, -1, 1);
  if constexpr (fn == Fn::pow) {
    if (!within(a, 1e-18F, 1e18F) || !within(b, -16, 16)) return false;
    // Whole powers and square roots are expected to be exact where they can be.
    const bool is_modest = HWY_NATIVE_FMA && within(b, -2, 2) && hn::AllFalse(kTag, hn::Round(b + b) == b + b);
    return result = is_modest ? modest_power(a, b) : positive_power(a, b), true;
  }
}

/// A vector with any operand outside the domain of its vector form goes through the scalar formula.
template <Fn fn>
void apply_guarded(const float* a, const float* b, const float* c, float* result, int64_t length) {
  for_vectors(length, [&](int64_t i, auto count) {
    Vec found;
    if (apply_in_domain<fn>(padded(load(a + i, count), count, a[i]), padded(load(b + i, count), count, b[i]), found)) {
      store(found, result + i, count);
    } else {
      scalar_loop(fn)(a + i, b + i, c + i, result + i, lanes_of(count));
    }
  });
}

template <Fn... fns>
VectorOps::Function find_guarded(Fn fn) {
  VectorOps::Function found = scalar_loop(fn);
  ((found = fn == fns ? apply_guarded<fns> : found), ...);
  return found;
}

template <Fn... fns>
VectorOps::Function find_vectorized(Fn fn) {
  VectorOps::Function found = nullptr;
  ((found = fn == fns ? apply_vectorized<fns> : found), ...);
  return found;
}

VectorOps::Function function(Fn fn) {
  using enum Fn;
  const VectorOps::Function vectorized =
      find_vectorized<neg, abs, relu, floor, ceil, exp, log, sqrt, sigmoid, tanh, elu, guarded_log, guarded_sqrt,
                      guarded_reciprocal, add, sub, mul, div, min, max, equal, less, less_equal, greater, greater_equal,
                      select, clip, round, sign, not_equal, erf, gelu, gelu_tanh, silu, relu6, hard_swish, log_add_exp>(
          fn);
  return vectorized != nullptr
             ? vectorized
             : find_guarded<sin, cos, tan, asin, acos, atan, sinh, cosh, asinh, acosh, atanh, pow>(fn);
}

void add_scaled(const float* start, float factor, const float* row, float* result, int64_t length) {
  for_vectors(length, [&](int64_t i, auto count) {
    store(hn::MulAdd(all(factor), load(row + i, count), load(start + i, count)), result + i, count);
  });
}

void scale_row(float* row, float factor, int64_t length) {
  for_vectors(length, [&](int64_t i, auto count) { store(load(row + i, count) * all(factor), row + i, count); });
}

float sum(const float* row, int64_t count) {
  // Halving keeps the rounding error logarithmic in the length.
  constexpr int64_t kRun = kShortSum * kLanes;
  if (count > kRun) return sum(row, count / 2) + sum(row + count / 2, count - count / 2);
  Vec total = all(0);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) total += load(row + i);
  return hn::ReduceSum(kTag, total + load(row + i, count - i));
}

template <bool TakesMaximum, int Vectors>
HWY_INLINE void reduce_block(const float* first, int64_t stride, int64_t rows, auto count, double* totals) {
  Vec parts[Vectors];  // NOLINT(modernize-avoid-c-arrays): vector types can't be template arguments
  CNTK_UNROLLED(int v = 0; v < Vectors; ++v) parts[v] = load(first + v * kLanes, count);
  for (int64_t row = 1; row < rows; ++row) {
    CNTK_UNROLLED(int v = 0; v < Vectors; ++v) {
      const Vec x = load(first + row * stride + v * kLanes, count);
      parts[v] = TakesMaximum ? larger(x, parts[v]) : parts[v] + x;
    }
  }
  std::array<float, Vectors * kLanes> numbers;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  CNTK_UNROLLED(int v = 0; v < Vectors; ++v) store(parts[v], numbers.data() + v * kLanes);
  for (int64_t i = 0; i < Vectors * lanes_of(count); ++i) {
    const double part = numbers[i];
    totals[i] = !TakesMaximum ? totals[i] + part : part > totals[i] || std::isnan(part) ? part : totals[i];
  }
}

template <bool TakesMaximum>
void reduce_columns_by(const float* matrix, int64_t stride, int64_t rows, int64_t columns, double* totals) {
  for (int64_t top = 0; top < rows; top += kShortSum, matrix += kShortSum * stride) {
    const int64_t height = std::min(kShortSum, rows - top);
    int64_t column = 0;
    for (; column + 4 * kLanes <= columns; column += 4 * kLanes)
      reduce_block<TakesMaximum, 4>(matrix + column, stride, height, Whole{}, totals + column);
    for_vectors(columns - column, [&](int64_t i, auto count) {
      reduce_block<TakesMaximum, 1>(matrix + column + i, stride, height, count, totals + column + i);
    });
  }
}

void reduce_columns(const float* matrix, int64_t stride, int64_t rows, int64_t columns, bool takes_maximum,
                    double* totals) {
  (takes_maximum ? reduce_columns_by<true> : reduce_columns_by<false>)(matrix, stride, rows, columns, totals);
}

void add_moments(const float* matrix, int64_t rows, int64_t columns, const float* origins, double* sums,
                 double* squares) {
  // A block is summed about its own mean, so that nothing cancels in float32.
  for (int64_t top = 0; top < rows; top += kShortSum, matrix += kShortSum * columns) {
    const int64_t height = std::min(kShortSum, rows - top);
    for_vectors(columns, [&](int64_t i, auto count) {
      const auto add_up = [&](const auto& add) {
        std::array<float, kLanes> total{};
        Vec even = all(0);
        Vec odd = all(0);
        for (int64_t row = 1; row < height; row += 2) {
          even = add(even, load(matrix + (row - 1) * columns + i, count));
          odd = add(odd, load(matrix + row * columns + i, count));
        }
        if (height % 2 != 0) even = add(even, load(matrix + (height - 1) * columns + i, count));
        store(even + odd, total.data());
        return total;
      };
      std::array means = add_up([](Vec total, Vec x) { return total + x; });
      const Vec mean = load(means.data()) / all(static_cast<float>(height));
      store(mean, means.data());
      const std::array firsts = add_up([&](Vec total, Vec x) { return total + (x - mean); });
      const std::array seconds = add_up([&](Vec total, Vec x) { return hn::MulAdd(x - mean, x - mean, total); });
      for (int64_t k = 0; k < lanes_of(count); ++k) {
        const double shift = double{means[k]} - origins[i + k];
        const double sum = static_cast<double>(height) * shift + firsts[k];
        sums[i + k] += sum;
        squares[i + k] += seconds[k] + shift * (sum + firsts[k]);
      }
    });
  }
}

void rescale_columns(const float* matrix, int64_t rows, int64_t columns, const float* centers, const float* factors,
                     const float* shifts, float* result) {
  for (int64_t row = 0; row < rows; ++row, matrix += columns, result += columns) {
    for_vectors(columns, [&](int64_t i, auto count) {
      const Vec x = load(matrix + i, count) - load(centers + i, count);
      store(hn::MulAdd(x, load(factors + i, count), load(shifts + i, count)), result + i, count);
    });
  }
}

HWY_FLATTEN float unscaled_softmax(float* scores, float factor, const float* mask, float hidden, int64_t length) {
  Vec largest = all(std::numeric_limits<float>::lowest());
  for_vectors(length, [&](int64_t i, auto count) {
    const Vec term = mask != nullptr ? load(mask + i, count) : all(0);
    const Vec x = hn::IfThenElse(term <= all(hidden), term, hn::MulAdd(load(scores + i, count), all(factor), term));
    store(x, scores + i, count);
    largest = hn::Max(largest, padded(x, count, -kInfinity));
  });
  largest = hn::MaxOfLanes(kTag, largest);
  Vec total = all(0);
  map_vectors(scores, length, [&](int64_t i, auto count) {
    const Vec power = decay(load(scores + i, count) - largest);
    total += padded(power, count, 0);
    return power;
  });
  return hn::ReduceSum(kTag, total);
}

void apply_factors(float* row, const float* factors, int64_t length) {
  for_vectors(length, [&](int64_t i, auto count) {
    const Vec factor = load(factors + i, count);
    store(hn::IfThenZeroElse(factor == all(0), load(row + i, count) * factor), row + i, count);
  });
}

void extend_range(const float* row, int64_t length, float& low, float& high) {
  Vec lows = all(low);
  Vec highs = all(high);
  for_vectors(length, [&](int64_t i, auto count) {
    const Vec x = padded(load(row + i, count), count, low);
    lows = hn::Min(lows, x);
    highs = hn::Max(highs, x);
  });
  low = hn::ReduceMin(kTag, lows);
  high = hn::ReduceMax(kTag, highs);
}

}  // namespace

const VectorOps& target_ops() {
  static const VectorOps kOps{hwy::TargetName(HWY_TARGET),
                              kLanes,
                              function,
                              add_scaled,
                              scale_row,
                              sum,
                              reduce_columns,
                              add_moments,
                              rescale_columns,
                              unscaled_softmax,
                              apply_factors,
                              extend_range};
  return kOps;
}

}  // namespace cntk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cntk::cpu {

HWY_EXPORT(target_ops);

const VectorOps& vector_ops() { return HWY_DYNAMIC_DISPATCH(target_ops)(); }

VectorOps::Function scalar_loop(Fn fn) {
  using T = float;
  switch (fn) {
#define CNTK_LOOP(name, operands, integers, ...)                                                           \
  case Fn::name:                                                                                           \
    return [](const float* first, const float* second, const float* third, float* result, int64_t count) { \
      for (int64_t i = 0; i < count; ++i) {                                                                \
        [[maybe_unused]] const double a = first[i], b = second[i], c = third[i];                           \
        result[i] = static_cast<T>(__VA_ARGS__);                                                           \
      }                                                                                                    \
    };
    CNTK_SCALAR_FUNCTIONS(CNTK_LOOP)  // NOLINT: one formula for reals and integers alike
#undef CNTK_LOOP
    default:
      return nullptr;
  }
}

}  // namespace cntk::cpu
#endif
