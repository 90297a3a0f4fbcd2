// Elementwise loops over integers, booleans and doubles, which the compiler vectorises from the scalar formulas.

#include "cpu/typed_loops.h"

#include <cmath>

// Highway compiles the rest of this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/typed_loops.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace cntk::cpu::HWY_NAMESPACE {
namespace {

using Function = VectorOps::Function;

/// A boolean is a byte, which is 1 for any result but 0.
template <class Element>
using Stored = std::conditional_t<std::is_same_v<Element, bool>, uint8_t, Element>;

template <class T>
const T* as(const float* run) {
  return reinterpret_cast<const T*>(run);
}

template <class Element, class Formula, class Result = Element>
void apply(const float* first, const float* second, const float* third, float* result, int64_t count) {
  using T = Stored<Element>;
  // The result may be an operand, but never overlaps one otherwise.
#pragma GCC ivdep
  for (int64_t i = 0; i < count; ++i)
    reinterpret_cast<Stored<Result>*>(result)[i] =
        static_cast<Result>(Formula::of(as<T>(first)[i], as<T>(second)[i], as<T>(third)[i]));
}

#define CNTK_FORMULA(name, operands, integers, ...)                              \
  struct name##_formula {                                                        \
    template <class T>                                                           \
    HWY_INLINE static auto of(T a, [[maybe_unused]] T b, [[maybe_unused]] T c) { \
      return __VA_ARGS__;                                                        \
    }                                                                            \
  };
CNTK_SCALAR_FUNCTIONS(CNTK_FORMULA)  // NOLINT: one formula for reals and integers alike
#undef CNTK_FORMULA

template <class First, class Second>
struct Chained {
  HWY_INLINE static float of(float a, float b, float c) { return Second::of(First::of(a, b, b), c, c); }
};

template <class First>
Function chained_after(Fn second) {
  switch (second) {  // clang-format off
    case Fn::add: return apply<float, Chained<First, add_formula>>;
    case Fn::sub: return apply<float, Chained<First, sub_formula>>;
    case Fn::mul: return apply<float, Chained<First, mul_formula>>;
    default:      return nullptr;
  }  // clang-format on
}

template <bool KeepsLarger>
struct Choosing {
  HWY_INLINE static float of(float a, float b, float c) {
    return a < b ? (KeepsLarger ? b : c) : (KeepsLarger ? c : a);
  }
};

/// A loop that turns booleans or int64 into floats is not vectorised.
template <class Comparison, class To>
struct Truth {
  template <class T>
  HWY_INLINE static auto of(T a, T b, T c) {
    return static_cast<std::conditional_t<std::is_same_v<To, bool>, bool, int32_t>>(Comparison::of(a, b, c));
  }
};

template <class From, class To>
Function comparing(Fn fn) {
  switch (fn) {  // clang-format off
    case Fn::equal:         return apply<From, Truth<equal_formula, To>, To>;
    case Fn::not_equal:     return apply<From, Truth<not_equal_formula, To>, To>;
    case Fn::less:          return apply<From, Truth<less_formula, To>, To>;
    case Fn::less_equal:    return apply<From, Truth<less_equal_formula, To>, To>;
    case Fn::greater:       return apply<From, Truth<greater_formula, To>, To>;
    case Fn::greater_equal: return apply<From, Truth<greater_equal_formula, To>, To>;
    default:                return nullptr;
  }  // clang-format on
}

/// Processors have no vector division of integers, but that of doubles is exact for small ones.
void divide(const float* first, const float* second, const float* third, float* result, int64_t count) {
  constexpr uint64_t kLimit = uint64_t{1} << 31;
  const auto* a = as<int64_t>(first);
  const auto* b = as<int64_t>(second);
  uint64_t bits = 0;
  for (int64_t i = 0; i < count; ++i)
    bits |= static_cast<uint64_t>(a[i]) | static_cast<uint64_t>(b[i]) | (static_cast<uint64_t>(b[i]) - 1);
  if (bits >= kLimit) return apply<int64_t, div_formula>(first, second, third, result, count);
#pragma GCC ivdep
  for (int64_t i = 0; i < count; ++i)
    reinterpret_cast<int64_t*>(result)[i] =
        static_cast<int32_t>(static_cast<double>(static_cast<int32_t>(a[i])) / static_cast<int32_t>(b[i]));
}

template <class Element>
Function loop_in(Fn fn) {
  if (std::is_same_v<Element, int64_t> && fn == Fn::div) return divide;
  switch (fn) {
#define CNTK_CASE(name, operands, integers, ...)                                                          \
  case Fn::name:                                                                                          \
    if constexpr ((integers) || std::is_floating_point_v<Element>) return apply<Element, name##_formula>; \
    break;
    CNTK_SCALAR_FUNCTIONS(CNTK_CASE)  // NOLINT(bugprone-branch-clone)
#undef CNTK_CASE
    default:
      break;
  }
  return nullptr;
}

/// As convert() does.
template <class From, class To>
void cast(const float* from, const float* /*unused*/, const float* /*unused*/, float* result, int64_t count) {
  using Limits = std::numeric_limits<To>;
  for (int64_t i = 0; i < count; ++i) {
    const auto x = static_cast<From>(as<Stored<From>>(from)[i]);
    auto& y = reinterpret_cast<Stored<To>*>(result)[i];
    if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
      const bool is_high = x >= static_cast<From>(Limits::max());
      const From inside = !is_high && x > static_cast<From>(Limits::lowest()) ? x : static_cast<From>(Limits::lowest());
      y = is_high ? Limits::max() : static_cast<To>(inside);
    } else {
      y = static_cast<To>(x);  // NOLINT(bugprone-signed-char-misuse)
    }
  }
}

/// Few processors convert vectors of int64, but most such numbers fit in int32.
template <class From, class To>
void cast_through_int32(const float* from, const float* second, const float* third, float* result, int64_t count) {
  using Bits = std::conditional_t<std::is_integral_v<From>, uint64_t, uint32_t>;
  Bits excess = 0;
  for (int64_t i = 0; i < count; ++i) {
    const From x = as<From>(from)[i];
    if constexpr (std::is_integral_v<From>) {
      excess |= (static_cast<uint64_t>(x) + (uint64_t{1} << 31)) >> 32;
    } else {
      excess |= static_cast<Bits>(!(std::abs(x) < 0x1p31F));
    }
  }
  if (excess != 0) return cast<From, To>(from, second, third, result, count);
  for (int64_t i = 0; i < count; ++i)
    reinterpret_cast<To*>(result)[i] = static_cast<To>(static_cast<int32_t>(as<From>(from)[i]));
}

template <class Make>
Function for_type(DType type, const Make& make) {
  switch (type) {  // clang-format off
    case DType::f32:     return make(float{});
    case DType::f64:     return make(double{});
    case DType::i64:     return make(int64_t{});
    case DType::i32:     return make(int32_t{});
    case DType::i8:      return make(int8_t{});
    case DType::u8:      return make(uint8_t{});
    case DType::boolean: return make(bool{});
    default:             return nullptr;
  }  // clang-format on
}

}  // namespace

Function target_loop(Fn fn, DType type) {
  return for_type(type, [&]<class Element>(Element) -> Function {
    if constexpr (std::is_same_v<Element, float>) {
      return vector_ops().function(fn);
    } else {
      return loop_in<Element>(fn);
    }
  });
}

Function target_chained(Fn first, Fn second) {
  if (first == Fn::max && second == Fn::min) return apply<float, Chained<max_formula, min_formula>>;
  return first == Fn::add   ? chained_after<add_formula>(second)
         : first == Fn::sub ? chained_after<sub_formula>(second)
         : first == Fn::mul ? chained_after<mul_formula>(second)
                            : nullptr;
}

Function target_comparing(Fn fn, DType from, DType to) {
  if (from == DType::i64 && to == DType::f32) return comparing<int64_t, float>(fn);
  if (to != DType::boolean) return nullptr;
  return from == DType::f32 ? comparing<float, bool>(fn) : from == DType::i64 ? comparing<int64_t, bool>(fn) : nullptr;
}

Function target_choosing(bool keeps_larger) {
  return keeps_larger ? apply<float, Choosing<true>> : apply<float, Choosing<false>>;
}

Function target_cast(DType from, DType to) {
  if constexpr (HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3) {
    if (from == DType::i64 && to == DType::f32) return cast_through_int32<int64_t, float>;
    if (from == DType::f32 && to == DType::i64) return cast_through_int32<float, int64_t>;
  }
  return for_type(
      from, [&]<class From>(From) { return for_type(to, []<class To>(To) -> Function { return cast<From, To>; }); });
}

}  // namespace cntk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cntk::cpu {

HWY_EXPORT(target_loop);
HWY_EXPORT(target_cast);
HWY_EXPORT(target_chained);
HWY_EXPORT(target_comparing);
HWY_EXPORT(target_choosing);

bool has_loops(DType type) { return cast_loop(type, type) != nullptr; }
VectorOps::Function loop_of(Fn fn, DType type) { return HWY_DYNAMIC_DISPATCH(target_loop)(fn, type); }
VectorOps::Function cast_loop(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(target_cast)(from, to); }
VectorOps::Function chained_loop(Fn first, Fn second) { return HWY_DYNAMIC_DISPATCH(target_chained)(first, second); }
VectorOps::Function comparing_loop(Fn fn, DType from, DType to) {
  return HWY_DYNAMIC_DISPATCH(target_comparing)(fn, from, to);
}
VectorOps::Function choosing_loop(bool keeps_larger) { return HWY_DYNAMIC_DISPATCH(target_choosing)(keeps_larger); }

}  // namespace cntk::cpu
#endif
