// Functions of vectors, for files that Highway compiles once for each instruction set. So the guard toggles.
#if defined(CNTK_VECTOR_MATH) == defined(HWY_TARGET_TOGGLE)
#ifdef CNTK_VECTOR_MATH
#undef CNTK_VECTOR_MATH
#else
#define CNTK_VECTOR_MATH
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <limits>
#include <numbers>

#define CNTK_UNROLLED _Pragma("GCC unroll 8") for

HWY_BEFORE_NAMESPACE();
namespace cntk::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<float>;
using Vec = hn::Vec<Tag>;
constexpr Tag kTag;
constexpr hn::RebindToSigned<Tag> kInts;
constexpr hn::Rebind<uint8_t, Tag> kNarrow;
constexpr hn::Rebind<uint16_t, Tag> kHalves;
constexpr hn::Rebind<hwy::bfloat16_t, Tag> kBf16;
constexpr int64_t kLanes = hn::MaxLanes(kTag);
/// 32 of them, rather than 16.
constexpr bool kManyRegisters = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM;
constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kLog2E = std::numbers::log2e_v<float>;

/// How many numbers each lane adds up in float32. Longer sums lose too much, above all of numbers that are much alike.
constexpr int64_t kShortSum = 64;

/// Stands in for the count of a load or store that takes a whole vector.
struct Whole {};

HWY_INLINE Vec all(float value) { return hn::Set(kTag, value); }
HWY_INLINE Vec load(const float* from, Whole /*count*/ = {}) { return hn::LoadU(kTag, from); }
HWY_INLINE Vec load(const float* from, int64_t count) { return hn::LoadN(kTag, from, count); }
HWY_INLINE void store(Vec x, float* to, Whole /*count*/ = {}) { hn::StoreU(x, kTag, to); }
HWY_INLINE void store(Vec x, float* to, int64_t count) { hn::StoreN(x, kTag, to, count); }
HWY_INLINE Vec load(const hwy::bfloat16_t* from, Whole /*count*/) {
  return hn::PromoteTo(kTag, hn::LoadU(kBf16, from));
}
HWY_INLINE Vec load(const hwy::bfloat16_t* from, int64_t count) {
  return hn::PromoteTo(kTag, hn::BitCast(kBf16, hn::LoadN(kHalves, reinterpret_cast<const uint16_t*>(from), count)));
}
/// x, with `filler` in the lanes beyond the count.
HWY_INLINE Vec padded(Vec x, Whole /*count*/, float /*filler*/) { return x; }
HWY_INLINE Vec padded(Vec x, int64_t count, float filler) {
  return hn::IfThenElse(hn::FirstN(kTag, count), x, all(filler));
}
constexpr int64_t lanes_of(Whole /*count*/) { return kLanes; }
constexpr int64_t lanes_of(int64_t count) { return count; }

/// Calls work(position, count) for each vector of a run.
template <class Work>
HWY_INLINE void for_vectors(int64_t length, const Work& work) {
  int64_t i = 0;
  for (; i + kLanes <= length; i += kLanes) work(i, Whole{});
  if (i < length) work(i, length - i);
}

/// Stores compute(position, count) for each vector of a run. A polynomial is one long chain of dependent instructions,
/// so four are computed before any is stored, which lets the compiler interleave them.
template <class Compute>
HWY_INLINE void map_vectors(float* result, int64_t length, const Compute& compute) {
  int64_t i = 0;
  for (; i + 4 * kLanes <= length; i += 4 * kLanes) {
    const Vec a = compute(i, Whole{}), b = compute(i + kLanes, Whole{});
    const Vec c = compute(i + 2 * kLanes, Whole{}), d = compute(i + 3 * kLanes, Whole{});
    store(a, result + i);
    store(b, result + i + kLanes);
    store(c, result + i + 2 * kLanes);
    store(d, result + i + 3 * kLanes);
  }
  for (; i < length; i += kLanes) store(compute(i, std::min(kLanes, length - i)), result + i, length - i);
}

/// The rows of a product's next block. The last two blocks share what is left, so that neither is very thin.
constexpr int64_t next_block_rows(int64_t left, int64_t most) {
  return left <= most ? left : std::min(most, (left + 1) / 2);
}

/// The blocks of a tile share the fetching of the next panel, so that memory is never idle and never waited for.
/// This is how far each advances for a row of the panel.
constexpr int64_t fetch_step(int64_t row_bytes, int64_t blocks) {
  constexpr int64_t kCacheLine = 64;
  return std::min(kCacheLine, (row_bytes + blocks - 1) / blocks);
}

/// The highest power comes first.
template <class... Rest>
HWY_INLINE Vec polynomial(Vec x, float first, Rest... rest) {
  Vec sum = all(first);
  ((sum = hn::MulAdd(sum, x, all(rest))), ...);
  return sum;
}

// Comparisons are written so that NaN passes through, as in scalar_functions.h.

HWY_INLINE Vec clip(Vec x, Vec low, Vec high) {
  return hn::IfThenElse(x < low, low, hn::IfThenElse(x > high, high, x));
}
HWY_INLINE Vec relu(Vec x) { return hn::IfThenZeroElse(x < all(0), x); }

HWY_INLINE Vec larger(Vec a, Vec b) {
#if HWY_ARCH_X86
  return hn::IfThenElse(hn::IsNaN(a), a, hn::Max(a, b));  // Max gives its second operand if either is NaN.
#else
  return hn::IfThenElse(hn::Or(a > b, hn::IsNaN(a)), a, b);
#endif
}

HWY_INLINE Vec clamped(Vec x, Vec floor, Vec ceiling) {
#if HWY_ARCH_X86
  return hn::Min(ceiling, hn::Max(floor, x));  // These give their second operand if either is NaN.
#else
  return clip(x, floor, ceiling);
#endif
}
HWY_INLINE Vec rectified(Vec x, Vec ceiling) { return clamped(x, all(0), ceiling); }

/// Rounds, adds the zero, and saturates.
HWY_INLINE auto to_bytes(Vec steps, int32_t zero) {
  // Adding 1.5 * 2^23 rounds, and leaves the number in the low bits.
  const Vec held = hn::Min(hn::Max(steps, all(static_cast<float>(-zero))), all(static_cast<float>(255 - zero)));
  const auto bits = hn::BitCast(kInts, held + all(0x1.8p23F)) + hn::Set(kInts, zero);
  return hn::TruncateTo(kNarrow, hn::BitCast(hn::RebindToUnsigned<Tag>(), bits));
}

/// 2^x to one part in 10^7, for x within 126 of zero.
HWY_INLINE Vec power_of_two(Vec x) {
  // Adding this rounds x, and leaves the exponent of the result in the low bits.
  const Vec rounder = all(0x1.8p23F + 127);
  const Vec rounded = x + rounder;
  const Vec fraction = polynomial(x - (rounded - rounder), 0.00132647423F, 0.00967151798F, 0.0555073376F, 0.24022242F,
                                  0.693146978F, 1.0F);  // NOLINT(modernize-use-std-numbers): fitted, not ln 2
  return fraction * hn::BitCast(kTag, hn::ShiftLeft<23>(hn::BitCast(kInts, rounded)));
}

/// exp(x) as 2^whole * (1 + excess), for an x whose size is at most some hundreds.
struct ExpParts {
  HWY_INLINE explicit ExpParts(Vec x) {
    // Adding this rounds, and leaves the whole number in the low bits.
    const Vec rounder = all(0x1.8p23F);
    const Vec rounded = hn::MulAdd(x, all(kLog2E), rounder);
    bits = hn::BitCast(kInts, rounded);
    whole = rounded - rounder;
    // The first part of ln 2 is so short that its multiples are exact.
    constexpr float kHead = 0x1.63p-1F;  // NOLINT(modernize-use-std-numbers)
    constexpr auto kTail = static_cast<float>(std::numbers::ln2 - kHead);
    const Vec rest = hn::NegMulAdd(whole, all(kTail), hn::NegMulAdd(whole, all(kHead), x));
    excess = hn::MulAdd(polynomial(rest, 0.00138580531F, 0.0083667459F, 0.0416675992F, 0.16666542F, 0.49999997F),
                        rest * rest, rest);
  }

  /// 2^(whole + shift), which must be a normal number.
  HWY_INLINE Vec power(int shift = 0) const {
    return hn::BitCast(kTag, hn::ShiftLeft<23>(bits + hn::Set(kInts, 127 + shift)));
  }

  hn::Vec<decltype(kInts)> bits;
  Vec whole, excess;
};

HWY_INLINE Vec exponential(Vec x) {
  const ExpParts parts(clamped(x, all(-105), all(100)));
#if HWY_TARGET <= HWY_AVX3
  return hn::MulByFloorPow2(parts.excess + all(1), parts.whole);
#else
  // The power of two may be out of range, but its halves are not.
  const auto whole = hn::ShiftLeft<23>(parts.bits);
  const auto half = hn::ShiftLeft<23>(hn::ShiftRight<1>(parts.bits));
  const auto one = hn::BitCast(kInts, all(1));
  const Vec first = hn::BitCast(kTag, one + half);
  return hn::MulAdd(parts.excess, first, first) * hn::BitCast(kTag, one + whole - half);
#endif
}

/// exp(x) for x <= 0. Masked scores are common, so what is too small even for a subnormal number is never made one.
HWY_INLINE Vec exponential_of_negative(Vec x) {
  const ExpParts parts(clamped(x, all(-105), all(0)));
  return hn::MulAdd(parts.excess, all(0x1p-32F), all(0x1p-32F)) * hn::IfThenZeroElse(x < all(-104), parts.power(32));
}

/// exp(x) - 1 for x <= 0.
HWY_INLINE Vec exponential_less_one(Vec x) {
  const ExpParts parts(clamped(x, all(-32), all(0)));
  return hn::MulAdd(parts.excess, parts.power(), parts.power() - all(1));
}

/// exp(x) for x <= 0. What is tiny becomes 0, because arithmetic on subnormal numbers is slow.
HWY_INLINE Vec decay(Vec x) { return hn::IfThenZeroElse(x < all(-64), power_of_two(x * all(kLog2E))); }

}  // namespace cntk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
