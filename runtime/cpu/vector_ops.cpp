#include "cpu/vector_ops.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

// Highway compiles the rest of this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/vector_ops.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace cntk::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::ScalableTag<float> kTag;
using Vec = hn::Vec<hn::ScalableTag<float>>;
constexpr int64_t kLanes = hn::MaxLanes(kTag);
constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Vec all(float value) { return hn::Set(kTag, value); }
HWY_INLINE Vec load(const float* from) { return hn::LoadU(kTag, from); }
HWY_INLINE Vec load(const float* from, int64_t count) { return hn::LoadN(kTag, from, count); }

// Scalar functions, on vectors. Comparisons are written so that NaN passes through, as in scalar_functions.h.

HWY_INLINE Vec clip(Vec x, Vec low, Vec high) {
  return hn::IfThenElse(x < low, low, hn::IfThenElse(x > high, high, x));
}
HWY_INLINE Vec relu(Vec x) { return hn::IfThenZeroElse(x < all(0), x); }
HWY_INLINE Vec truth(hn::Mask<hn::ScalableTag<float>> mask) { return hn::IfThenElseZero(mask, all(1)); }

HWY_INLINE Vec exponential(Vec x) {
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(kTag, clip(x, all(-105), all(100))));
}

HWY_INLINE Vec logarithm(Vec x) {
  const Vec special = hn::IfThenElse(x == all(0), all(-kInfinity), hn::IfThenElse(x < all(0), hn::NaN(kTag), x));
  return hn::IfThenElse(hn::And(x > all(0), x < all(kInfinity)), hn::Log(kTag, x), special);
}

/// exp for gates, where a result beyond 1e37 or under 1e-37 is as good as exact. 2^n times a series in the rest.
HWY_INLINE Vec bounded_exp(Vec x) {
  constexpr hn::RebindToSigned<hn::ScalableTag<float>> kInts;
  x = clip(x, all(-86), all(86));
  const Vec n = hn::Round(x * all(1.44269504F));
  const Vec rest = hn::NegMulAdd(n, all(-2.12194440e-4F), hn::NegMulAdd(n, all(0.693359375F), x));
  Vec series = all(1.0F / 720);
  for (const float coefficient : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = hn::MulAdd(series, rest, all(coefficient));
  }
  return series * hn::BitCast(kTag, hn::ShiftLeft<23>(hn::ConvertInRangeTo(kInts, n) + hn::Set(kInts, 127)));
}

HWY_INLINE Vec sigmoid(Vec x) { return all(1) / (all(1) + bounded_exp(hn::Neg(x))); }

HWY_INLINE Vec hyperbolic_tangent(Vec x) {
  // Near zero the quotient would cancel, and the series is exact to rounding.
  const Vec square = x * x;
  Vec series = all(62.0F / 2835);
  for (const float coefficient : {-17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F})
    series = hn::MulAdd(series, square, all(coefficient));
  return hn::IfThenElse(square < all(0.1F), series * x, all(1) - all(2) / (bounded_exp(x + x) + all(1)));
}

template <Fn fn>
HWY_INLINE Vec apply_to_vectors([[maybe_unused]] Vec a, [[maybe_unused]] Vec b, [[maybe_unused]] Vec c) {
  if constexpr (fn == Fn::neg) return all(0) - a;
  if constexpr (fn == Fn::abs) return hn::Abs(a);
  if constexpr (fn == Fn::relu) return relu(a);
  if constexpr (fn == Fn::floor) return hn::Floor(a);
  if constexpr (fn == Fn::exp) return exponential(a);
  if constexpr (fn == Fn::log) return logarithm(a);
  if constexpr (fn == Fn::sqrt) return hn::Sqrt(a);
  if constexpr (fn == Fn::sigmoid) return sigmoid(a);
  if constexpr (fn == Fn::tanh) return hyperbolic_tangent(a);
  if constexpr (fn == Fn::elu) return hn::IfThenElse(a < all(0), hn::Expm1(kTag, clip(a, all(-80), all(0))), a);
  if constexpr (fn == Fn::guarded_log) return hn::IfThenElse(a < all(1e-37F), all(-85.1F), logarithm(a));
  if constexpr (fn == Fn::guarded_sqrt) return hn::Sqrt(relu(a));
  if constexpr (fn == Fn::guarded_reciprocal) return hn::IfThenZeroElse(a == all(0), all(1) / a);
  if constexpr (fn == Fn::add) return a + b;
  if constexpr (fn == Fn::sub) return a - b;
  if constexpr (fn == Fn::mul) return a * b;
  if constexpr (fn == Fn::div) return a / b;
  if constexpr (fn == Fn::min) return hn::IfThenElse(hn::Or(a < b, hn::IsNaN(a)), a, b);
  if constexpr (fn == Fn::max) return hn::IfThenElse(hn::Or(a > b, hn::IsNaN(a)), a, b);
  if constexpr (fn == Fn::equal) return truth(a == b);
  if constexpr (fn == Fn::less) return truth(a < b);
  if constexpr (fn == Fn::less_equal) return truth(a <= b);
  if constexpr (fn == Fn::greater) return truth(a > b);
  if constexpr (fn == Fn::greater_equal) return truth(a >= b);
  if constexpr (fn == Fn::select) return hn::IfThenElse(a == all(0), c, b);
  if constexpr (fn == Fn::clip) return clip(a, b, c);
}

template <Fn fn>
void apply_vectorized(const float* a, const float* b, const float* c, float* result, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes)
    hn::StoreU(apply_to_vectors<fn>(load(a + i), load(b + i), load(c + i)), kTag, result + i);
  const int64_t rest = count - i;
  if (rest > 0)
    hn::StoreN(apply_to_vectors<fn>(load(a + i, rest), load(b + i, rest), load(c + i, rest)), kTag, result + i, rest);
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
      find_vectorized<neg, abs, relu, floor, exp, log, sqrt, sigmoid, tanh, elu, guarded_log, guarded_sqrt,
                      guarded_reciprocal, add, sub, mul, div, min, max, equal, less, less_equal, greater, greater_equal,
                      select, clip>(fn);
  return vectorized != nullptr ? vectorized : scalar_loop(fn);
}

// The product's tile fills the registers: 32 of them with AVX-512 or on Arm, and 16 otherwise.
constexpr bool kManyRegisters = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM;
constexpr int kTileVectors = kManyRegisters ? 4 : 3;
constexpr int kTileRows = kManyRegisters ? 6 : 4;

template <int Rows, int Vectors>
HWY_NOINLINE void multiply_block(const ProductTile& tile, int64_t first_row) {
  const int64_t last_lanes = tile.columns - (Vectors - 1) * kLanes;
  const int64_t c_offset = first_row * tile.c_stride;
  Vec sums[Rows][Vectors];  // NOLINT(modernize-avoid-c-arrays): vector types can't be template arguments
#pragma GCC unroll 8
  for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) sums[row][v] = tile.bias != nullptr ? load(tile.bias + v * kLanes) : all(0);
  }
  const float* a = tile.a + first_row * tile.a_stride;
  const float* b = tile.b;
  const int64_t a_stride = tile.a_stride;
#pragma GCC unroll 2
  for (const float* end = a + tile.depth; a != end; ++a, b += Vectors * kLanes) {
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
      const Vec factor = all(a[row * a_stride]);
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) sums[row][v] = hn::MulAdd(factor, load(b + v * kLanes), sums[row][v]);
    }
  }
#pragma GCC unroll 8
  for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) {
      const int64_t place = c_offset + row * tile.c_stride + v * kLanes;
      const bool whole = v < Vectors - 1 || last_lanes == kLanes;
      Vec sum = sums[row][v];
      if (tile.addend != nullptr) sum += whole ? load(tile.addend + place) : load(tile.addend + place, last_lanes);
      if (tile.relu) sum = relu(sum);
      if (whole) {
        hn::StoreU(sum, kTag, tile.c + place);
      } else {
        hn::StoreN(sum, kTag, tile.c + place, last_lanes);
      }
    }
  }
}

void multiply(const ProductTile& tile) {
  static constexpr auto kBlocks = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{multiply_block<I % kTileRows + 1, I / kTileRows + 1>...};
  }(std::make_integer_sequence<int, kTileRows * kTileVectors>{});
  const int64_t vectors = (tile.columns + kLanes - 1) / kLanes;
  for (int64_t row = 0; row < tile.rows;) {
    // The last two blocks share what is left, so that neither is very thin.
    const int64_t left = tile.rows - row;
    const int64_t rows = left <= kTileRows ? left : std::min<int64_t>(kTileRows, (left + 1) / 2);
    kBlocks[(vectors - 1) * kTileRows + rows - 1](tile, row);
    row += rows;
  }
}

void add_scaled(const float* start, float factor, const float* row, float* result, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes)
    hn::StoreU(hn::MulAdd(all(factor), load(row + i), load(start + i)), kTag, result + i);
  const int64_t rest = count - i;
  hn::StoreN(hn::MulAdd(all(factor), load(row + i, rest), load(start + i, rest)), kTag, result + i, rest);
}

float sum(const float* row, int64_t count) {
  // Halving keeps the rounding error logarithmic in the length.
  constexpr int64_t kRun = 64 * kLanes;
  if (count > kRun) return sum(row, count / 2) + sum(row + count / 2, count - count / 2);
  Vec total = all(0);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) total += load(row + i);
  return hn::ReduceSum(kTag, total + load(row + i, count - i));
}

void softmax(const float* row, float* result, int64_t count, bool take_logarithm) {
  Vec largest = all(-kInfinity);
  for (int64_t i = 0; i < count; i += kLanes)
    largest = hn::Max(largest, hn::LoadNOr(largest, kTag, row + i, count - i));
  largest = hn::MaxOfLanes(kTag, largest);
  for (int64_t i = 0; i < count; i += kLanes)
    hn::StoreN(exponential(load(row + i, count - i) - largest), kTag, result + i, count - i);
  const float total = sum(result, count);
  const Vec adjustment = all(take_logarithm ? std::log(total) : 1 / total);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vec value =
        take_logarithm ? load(row + i, count - i) - largest - adjustment : load(result + i, count - i) * adjustment;
    hn::StoreN(value, kTag, result + i, count - i);
  }
}

}  // namespace

const VectorOps& target_ops() {
  static const VectorOps kOps{
      hwy::TargetName(HWY_TARGET), kLanes, kTileVectors * kLanes, function, multiply, add_scaled, sum, softmax};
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
