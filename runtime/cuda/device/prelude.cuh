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
using int64_t = int64;
using uint64_t = uint64;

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

CNTK_FN unsigned narrow_pair(float16, float low, float high) {
  unsigned bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}
CNTK_FN unsigned narrow_pair(bfloat16, float low, float high) {
  unsigned bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

/// Adds the product of 16 by 16 and 16 by 8 elements, which a warp shares, on the tensor cores.
#define CNTK_MULTIPLY(Half, name)                                                          \
  CNTK_FN void multiply_add(Half, float* sums, uint4 left, uint2 right) {                  \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." name "." name                             \
        ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"             \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                       \
        : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(right.x), "r"(right.y)); \
  }
CNTK_MULTIPLY(float16, "f16")
CNTK_MULTIPLY(bfloat16, "bf16")

/// The same over 32 inputs. A lane has eight neighbouring inputs of rows lane / 4 and lane / 4 + 8, and of a column.
CNTK_FN void multiply_add(auto half, float* sums, uint4 upper, uint4 lower, uint4 column) {
  multiply_add(half, sums, {upper.x, lower.x, upper.y, lower.y}, {column.x, column.y});
  multiply_add(half, sums, {upper.z, lower.z, upper.w, lower.w}, {column.z, column.w});
}

CNTK_FN auto accumulator(const auto* elements) { return decltype(widen(*elements) + 0LL)(0); }
CNTK_FN auto long_accumulator(const auto* elements) {
  if constexpr (decltype(accumulator(elements))(0.5) != 0) {
    return 0.0;
  } else {
    return accumulator(elements);
  }
}

/// CUDA's pow() may be an ulp or two off where the power is a whole number, which a cast or floor() then makes one
/// less.
template <class T>
CNTK_FN T exact_pow(T base, T exponent) {
  if (exponent == T(0.5) && base > 0) return sqrt(base);
  if (!(fabs(exponent) <= 64) || exponent != rint(exponent)) return pow(base, exponent);
  double power = 1;
  double square = base;
  for (int bits = int(fabs(exponent)); bits != 0; bits /= 2, square *= square) power *= bits % 2 != 0 ? square : 1;
  return exponent < 0 ? 1 / power : power;
}
#define pow exact_pow

// Activations that are right to about 1e-6, for results that will be rounded to half precision.
CNTK_FN float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
CNTK_FN float quick_sigmoid(float x) {
  float y = 1 + quick_exp2(x * -1.442695041F);
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(y));
  return y;
}
CNTK_FN float quick_tanh(float x) {
  return fabsf(x) < 0.03F ? x - x * x * x * (1.0F / 3) : 2 * quick_sigmoid(2 * x) - 1;
}
CNTK_FN float quick_silu(float x) { return x * quick_sigmoid(x); }
CNTK_FN float quick_gelu_tanh(float x) { return x * quick_sigmoid(x * (1.595769122F + 0.071354816F * x * x)); }
/// The polynomial is fitted to the logarithm of the normal distribution's tail.
CNTK_FN float quick_gelu(float x) {
  const float a = fminf(fabsf(x), 16);
  const float inner = ((-0.000478858399F * a + 0.00712698219F) * a - 0.0519447372F) * a - 0.45984854F;
  return (x < 0 ? 0 : x) - a * quick_exp2((inner * a - 1.15086379F) * a - 1.00002447F);
}

/// A kernel may start before the one ahead of it has ended. So each calls this before it touches a buffer.
CNTK_FN void await_turn() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;\n griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/// Left to itself, the compiler saves registers by moving each load down to its use, where nothing hides its wait.
CNTK_FN void keep_loads_early() { __syncwarp(); }

/// Takes the position along an axis out of an index, and all of it if `size` is 0.
template <class Unsigned, class Index>
CNTK_FN Index split(Index& rest, auto size) {
  const Index whole = rest;
  rest = 0;
  if (size != 0) rest = Unsigned(whole) / Unsigned(size);
  return whole - rest * Index(size);
}

/// Elements that move in one access.
template <class T, int Count>
struct alignas(sizeof(T) * Count > 16 ? 16 : sizeof(T) * Count) Pack {
  T at[Count];
};

/// A load that the cache is the first to forget.
CNTK_FN Pack<float, 8> read_once(const Pack<float, 8>& place) {
  Pack<float, 8> got;
  for (int i = 0; i < 8; i += 4) {
    asm volatile("ld.global.cs.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(got.at[i]), "=f"(got.at[i + 1]), "=f"(got.at[i + 2]), "=f"(got.at[i + 3])
                 : "l"(place.at + i));
  }
  return got;
}
