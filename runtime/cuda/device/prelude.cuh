// Goes before every generated kernel. It includes no CUDA header: they are slow to compile, and may not be installed.
#define CNTK_FN __device__ __forceinline__

struct float16 {
  unsigned short bits;
};
struct bfloat16 {
  unsigned short bits;
};
using float32 = float;
using float64 = double;
using int64 = long long;
using int32 = int;
using int16 = short;
using int8 = signed char;
using uint64 = unsigned long long;
using uint32 = unsigned;
using uint16 = unsigned short;
using uint8 = unsigned char;

CNTK_FN auto widen(auto value) { return value; }
CNTK_FN float widen(float16 value) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
}
CNTK_FN float widen(bfloat16 value) { return __uint_as_float(unsigned(value.bits) << 16U); }

/// As the host converts: reals saturate, and NaN becomes the lowest integer.
template <class To, class From>
CNTK_FN To convert(From value) {
  constexpr bool kFromReal = From(0.5) != From(0) && From(0.5) != From(1);
  if constexpr (kFromReal && To(0.5) == To(0)) {
    constexpr bool kSigned = To(-1) < To(0);
    constexpr To kHighest = To(~0ULL >> (64 - 8 * sizeof(To) + kSigned));
    constexpr To kLowest = To(~kHighest);
    return !(value > From(kLowest)) ? kLowest : value >= From(kHighest) ? kHighest : To(value);
  } else {
    return To(value);
  }
}

template <class T>
CNTK_FN void store(T* place, auto value) {
  *place = convert<T>(value);
}
CNTK_FN void store(bool* place, auto value) { *place = value != 0; }
CNTK_FN void store(float16* place, auto value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(float(value)));
  place->bits = bits;
}
CNTK_FN void store(bfloat16* place, auto value) {
  const unsigned bits = __float_as_uint(float(value));
  place->bits = value != value ? 0x7fc0U : (bits + 0x7fffU + (bits >> 16U & 1U)) >> 16U;
}

CNTK_FN auto accumulator(const auto* elements) { return decltype(widen(*elements) + 0LL)(0); }

/// Elements that move in one access.
template <class T, int Count>
struct alignas(sizeof(T) * Count > 16 ? 16 : sizeof(T) * Count) Pack {
  T at[Count];
};
