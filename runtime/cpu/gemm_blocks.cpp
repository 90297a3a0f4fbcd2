// GEMM microkernels for block-quantised weights.

#include "cpu/gemm_blocks.h"

#include <bit>
#include <cstring>
#include <utility>

#include "ops/block_quantized.h"

// Highway compiles the rest of this file once for each instruction set. AVX3_DL is the first with VNNI.
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm_blocks.cpp"
#include <hwy/foreach_target.h>

#include "cpu/vector_math-inl.h"

// NOLINTBEGIN(modernize-avoid-c-arrays): vector types can't be template arguments
HWY_BEFORE_NAMESPACE();
namespace cntk::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToUnsigned<Tag> kWords;
constexpr hn::ScalableTag<uint8_t> kBytes;
constexpr hn::ScalableTag<int8_t> kSignedBytes;
constexpr hn::ScalableTag<int16_t> kShorts;
using Words = hn::Vec<decltype(kWords)>;
using Integers = hn::Vec<decltype(kInts)>;

constexpr bool kHasVnni = HWY_TARGET <= HWY_AVX3_DL;
constexpr int64_t kLineWords = 16;
/// So many numbers of a row share a scale. Their products with 4-bit codes can just be summed in pairs in int16.
constexpr int64_t kGroup = 32;

/// How a word of codes meets four bytes of a row.
enum class Method : uint8_t {
  dot_product,  ///< of bytes, into int32
  byte_pairs,   ///< into int16, which 8-bit codes would saturate
  short_pairs,  ///< of int16, into int32
};

/// A group of a row, or one digit of each of its numbers.
template <class Digit>
struct Digits {
  Digit digits[kGroup];
  float scale;
  float offset;  ///< minus the group's sum, which the zeros multiply. If there is only one zero, that has been done.
};

template <int Bits, bool IsExact>
struct FixedPoint {
  static constexpr Method kMethod = kHasVnni || (HWY_ARCH_ARM && Bits == 4) ? Method::dot_product
                                    : Bits == 4                             ? Method::byte_pairs
                                                                            : Method::short_pairs;
  using Digit = std::conditional_t<kMethod == Method::short_pairs, int16_t, int8_t>;
  using Group = Digits<Digit>;
  /// In base 256, the highest first. That one has all the bits of a Digit.
  static constexpr int kDigits = IsExact ? 4 - sizeof(Digit) : 1;
  /// Codes that are narrower than digits are taken in two parts: the even ones of a word, and then the odd.
  static constexpr int kParts = sizeof(Digit) * 8 / Bits;
  static constexpr int kMostTileRows = (kMethod == Method::dot_product ? 6 : 4) / kDigits;

  static int64_t groups_in(int64_t depth, int64_t block) { return depth / block * ceil_div(block, kGroup); }
  static int64_t row_bytes(int64_t depth, int64_t block) { return groups_in(depth, block) * kDigits * sizeof(Group); }

  static HWY_INLINE void store_digits(Integers numbers, Group* group, int64_t place) {
    // With this added, the lower digits are bytes less 128.
    constexpr int32_t kCarries = (1 << (8 * (kDigits - 1))) / 255 * 128;
    const Integers digits = hn::Xor(numbers + hn::Set(kInts, kCarries), hn::Set(kInts, kCarries));
    CNTK_UNROLLED(int d = 0; d < kDigits; ++d) {
      const int below = 8 * (kDigits - 1 - d);
      const Integers digit =
          d == 0 ? hn::ShiftRightSame(digits, below) : hn::ShiftRight<24>(hn::ShiftLeftSame(digits, 24 - below));
      constexpr hn::Rebind<Digit, Tag> kNarrowed;
      hn::StoreU(hn::DemoteTo(kNarrowed, digit), kNarrowed, group[d].digits + place);
    }
  }

  static HWY_INLINE bool prepare_group(const float* x, float zero, Group* group) {
    // As integers, NaN and the infinities are the largest.
    Integers sizes = hn::Zero(kInts);
    CNTK_UNROLLED(int i = 0; i < kGroup; i += kLanes) sizes = hn::Max(sizes, hn::BitCast(kInts, hn::Abs(load(x + i))));
    const int32_t largest = hn::ReduceMax(kInts, sizes);
    const float size = largest == 0 ? 1 : std::bit_cast<float>(largest);
    if (!(size > 0x1p-64F && size < 0x1p64F)) return false;
    // A power of two leaves the large numbers as they are. The margin is for the carries.
    constexpr uint32_t kExponent = 0x7f800000;
    const float step = IsExact ? std::bit_cast<float>(std::bit_cast<uint32_t>(size * 0x1.02p-22F) & kExponent)
                               : size * (1.0F / INT8_MAX);
    const Vec factor = all(1 / step);

    Integers sum = hn::Zero(kInts);
    int64_t coarse_less_fine = 0;
    CNTK_UNROLLED(int i = 0; i < kGroup; i += 2 * kLanes) {
      CNTK_UNROLLED(int half = 0; half < 2; ++half) {
        const Vec reals = kParts == 1 ? load(x + i + half * kLanes)
                          : half == 0 ? hn::ConcatEven(kTag, load(x + i + kLanes), load(x + i))
                                      : hn::ConcatOdd(kTag, load(x + i + kLanes), load(x + i));
        const Integers numbers = hn::NearestInt(reals * factor);
        store_digits(numbers, group, kParts == 1 ? i + half * kLanes : (i + half * kGroup) / 2);
        sum += numbers;
        if constexpr (IsExact) {
          constexpr int32_t kLeastFine = 1 << 10;
          coarse_less_fine += hn::CountTrue(kTag, reals != all(0));
          coarse_less_fine -= 2 * hn::CountTrue(kInts, hn::Abs(numbers) >= hn::Set(kInts, kLeastFine));
        }
      }
    }
    group[0].offset = static_cast<float>(hn::ReduceSum(kInts, sum)) * step * -zero;
    CNTK_UNROLLED(int d = 0; d < kDigits; ++d) group[d].scale = step * static_cast<float>(1 << (8 * (kDigits - 1 - d)));
    // An outlier that leaves most of its group only a few bits would show wherever its own weight is 0.
    return coarse_less_fine <= 0;
  }

  static bool prepare(const BlockPanel& panel, const float* row, std::byte* prepared) {
    auto* group = reinterpret_cast<Group*>(prepared);
    const float zero = panel.zeros != nullptr ? 1 : panel.zero;
    for (const float* end = row + panel.depth; row < end; row += panel.block) {
      for (int64_t top = 0; top < panel.block; top += kGroup, group += kDigits) {
        const float* x = row + top;
        float padded[kGroup];
        if (panel.block - top < kGroup) {
          std::fill(std::copy(x, row + panel.block, padded), padded + kGroup, 0.0F);
          x = padded;
        }
        if (!prepare_group(x, zero, group)) return false;
      }
    }
    return true;
  }

  static HWY_INLINE Words part_of(Words words, int part) {
    if constexpr (kParts == 1) return words;
    return hn::And(part == 0 ? words : hn::ShiftRight<Bits>(words),
                   hn::Set(kWords, Bits == 4 ? 0x0f0f0f0f : 0x00ff00ff));
  }

  static HWY_INLINE void add_products(Words codes, Integers digits, Integers& sum) {
    if constexpr (kMethod == Method::short_pairs) {
      sum += hn::WidenMulPairwiseAdd(kInts, hn::BitCast(kShorts, codes), hn::BitCast(kShorts, digits));
    } else if constexpr (kMethod == Method::byte_pairs) {
      const auto pairs =
          hn::SatWidenMulPairwiseAdd(kShorts, hn::BitCast(kBytes, codes), hn::BitCast(kSignedBytes, digits));
      sum = hn::BitCast(kInts, hn::BitCast(kShorts, sum) + pairs);
    } else {
#if HWY_TARGET <= HWY_AVX3_DL
      // Given the intrinsic, GCC copies every sum to memory in every step.
      asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(codes.raw), "v"(digits.raw));
#else
      sum = hn::SumOfMulQuadAccumulate(kInts, hn::BitCast(kSignedBytes, codes), hn::BitCast(kSignedBytes, digits), sum);
#endif
    }
  }

  static HWY_INLINE Vec as_real(Integers sum) {
    if constexpr (kMethod == Method::byte_pairs)
      sum = hn::WidenMulPairwiseAdd(kInts, hn::BitCast(kShorts, sum), hn::Set(kShorts, 1));
    return hn::ConvertTo(kTag, sum);
  }

  /// What is fetched meanwhile. Each advances by `step` bytes for a cache line that the tile reads.
  struct Ahead {
    const char* codes;
    const char* scales;
    int64_t step;
  };

  /// Adds one group's products to the sums of some columns.
  template <int Rows, int Vectors, bool HasZeros>
  static HWY_INLINE void multiply_group(const BlockPanel& part, int64_t words, const Group* x, int64_t stride,
                                        Ahead& ahead, float* sums) {
    Integers parts[Rows * kDigits][Vectors];
    CNTK_UNROLLED(int line = 0; line < Rows * kDigits; ++line) {
      CNTK_UNROLLED(int v = 0; v < Vectors; ++v) parts[line][v] = hn::Zero(kInts);
    }
    int64_t word = 0;
    do {
      CNTK_UNROLLED(int i = 0; i < Vectors * kLanes; i += kLineWords) {
        __builtin_prefetch(std::exchange(ahead.codes, ahead.codes + ahead.step), 0, Rows > 2 ? 2 : 3);
      }
      CNTK_UNROLLED(int half = 0; half < kParts; ++half) {
        Words codes[Vectors];
        CNTK_UNROLLED(int v = 0; v < Vectors; ++v) {
          codes[v] = part_of(hn::LoadU(kWords, part.codes + word * kPanelColumns + v * kLanes), half);
        }
        CNTK_UNROLLED(int line = 0; line < Rows * kDigits; ++line) {
          const Group& group = x[line / kDigits * stride + line % kDigits];
          int32_t four = 0;
          std::memcpy(&four, group.digits + half * kGroup / 2 + word * (sizeof four / sizeof(Digit)), sizeof four);
          const Integers digits = hn::Set(kInts, four);
          CNTK_UNROLLED(int v = 0; v < Vectors; ++v) add_products(codes[v], digits, parts[line][v]);
        }
        // Keeps the compiler from holding the words, for which there are no registers.
        if (Rows * kDigits > 3) asm volatile("" ::: "memory");
      }
    } while (++word < words);

    Vec scales[Vectors];
    CNTK_UNROLLED(int v = 0; v < Vectors; ++v) scales[v] = load(part.scales + v * kLanes);
    CNTK_UNROLLED(int row = 0; row < Rows; ++row) {
      const Group* group = x + row * stride;
      const Vec offset = all(group->offset);
      Vec steps[kDigits];
      CNTK_UNROLLED(int d = 0; d < kDigits; ++d) steps[d] = all(group[d].scale);
      CNTK_UNROLLED(int v = 0; v < Vectors; ++v) {
        Vec total = HasZeros ? offset * load(part.zeros + v * kLanes) : offset;
        CNTK_UNROLLED(int d = 0; d < kDigits; ++d) {
          total = hn::MulAdd(as_real(parts[row * kDigits + d][v]), steps[d], total);
        }
        float* sum = sums + row * kPanelColumns + v * kLanes;
        store(hn::MulAdd(total, scales[v], load(sum)), sum);
      }
    }
  }

  template <int Rows, bool HasZeros>
  static HWY_FLATTEN void multiply_tile(const BlockPanel& whole, const Group* x, Ahead& fetched, float* sums) {
    constexpr int kVectors = kManyRegisters || Rows * kDigits <= 2 ? 4 : 2;
    constexpr int64_t kGroupWords = kGroup * Bits / kWordBits;
    const BlockPanel panel = whole;
    Ahead ahead = fetched;
    const int64_t stride = groups_in(panel.depth, panel.block) * kDigits;
    const uint32_t* codes = panel.codes;
    int64_t setting = 0;
    for (const Group* end = x + stride; x < end; setting += kPanelColumns) {
      CNTK_UNROLLED(int i = 0; i < kPanelColumns; i += kLineWords) {
        __builtin_prefetch(std::exchange(ahead.scales, ahead.scales + ahead.step), 0, Rows > 2 ? 2 : 3);
      }
      for (int64_t left = panel.block * Bits / kWordBits; left > 0; left -= kGroupWords, x += kDigits) {
        const int64_t words = std::min(left, kGroupWords);
        for (int64_t column = 0; column < kPanelColumns; column += kVectors * kLanes) {
          const BlockPanel part{codes + column, panel.scales + setting + column,
                                HasZeros ? panel.zeros + setting + column : nullptr};
          multiply_group<Rows, kVectors, HasZeros>(part, words, x, stride, ahead, sums + column);
        }
        codes += words * kPanelColumns;
      }
    }
    fetched = ahead;
  }

  static void multiply(const BlockPanel& panel, const std::byte* prepared, int64_t rows, float* sums) {
    static constexpr auto kTiles = []<int... I>(std::integer_sequence<int, I...>) {
      return std::array{std::array{multiply_tile<I + 1, false>...}, std::array{multiply_tile<I + 1, true>...}};
    }(std::make_integer_sequence<int, kMostTileRows>{});
    // The processor's own fetching stops at the end of each page. Several tiles share that of the next panel.
    constexpr int64_t kRowsAhead = 1024 / Bits;
    const int64_t tiles = ceil_div(rows, kMostTileRows);
    const int64_t distance = tiles > 1 ? panel.depth : kRowsAhead;
    Ahead ahead{reinterpret_cast<const char*>(panel.codes + distance * Bits / kWordBits * kPanelColumns),
                reinterpret_cast<const char*>(panel.scales + ceil_div(distance, panel.block) * kPanelColumns),
                fetch_step(kLineWords * sizeof(uint32_t), tiles)};
    std::fill_n(sums, rows * kPanelColumns, 0.0F);
    for (int64_t row = 0, count = 0; row < rows; row += count) {
      count = next_block_rows(rows - row, kMostTileRows);
      kTiles[panel.zeros != nullptr][count - 1](
          panel, reinterpret_cast<const Group*>(prepared + row * row_bytes(panel.depth, panel.block)), ahead,
          sums + row * kPanelColumns);
    }
  }

  /// With VNNI, three digits take fewer instructions than float32 does.
  static constexpr FixedPointOps kOps{IsExact && !kHasVnni ? 7 : INT64_MAX, row_bytes, prepare, multiply};
};

/// A code is masked where it lies, which saves a shift, and is then divided by as much as that leaves it too large.
/// Only the last code of a word is shifted, for the sake of the sign bit.
template <int Bits>
HWY_INLINE Vec code_less_zero(Words words, int place, Vec zero) {
  const bool is_last = place == kWordBits / Bits - 1;
  const Words code = is_last ? hn::ShiftRight<kWordBits - Bits>(words)
                             : hn::And(words, hn::Set(kWords, ((1U << Bits) - 1) << (place * Bits)));
  const float shrinkage = is_last ? 1 : 1 / static_cast<float>(1U << (place * Bits));
  return hn::MulSub(hn::ConvertTo(kTag, hn::BitCast(kInts, code)), all(shrinkage), zero);
}

template <int Bits>
void widen(const BlockPanel& whole, int64_t top, const Panels& matrix) {
  constexpr int kEach = kWordBits / Bits;
  const BlockPanel panel = whole;
  const int64_t width = Panels::width();
  const int64_t bottom = top + matrix.depth;
  const int64_t next_slice = matrix.depth / kEach * kPanelColumns;
  for (int64_t column = 0; column < kPanelColumns; column += kLanes) {
    const int64_t first = column / width * width;
    const int64_t stride = std::min(width, kPanelColumns - first);
    float* to = matrix.slice_at(first, 0) + column - first;
    const uint32_t* codes = panel.codes + top / kEach * kPanelColumns + column;
    for (int64_t row = top, block = top / panel.block; row < bottom; ++block) {
      const int64_t setting = block * kPanelColumns + column;
      const Vec scale = load(panel.scales + setting);
      const Vec zero = panel.zeros != nullptr ? load(panel.zeros + setting) : all(panel.zero);
      __builtin_prefetch(panel.scales + setting + next_slice * kEach / kGroup, 0, 2);
      for (const int64_t end = std::min((block + 1) * panel.block, bottom); row < end; row += kEach) {
        const Words words = hn::LoadU(kWords, codes);
        __builtin_prefetch(codes + next_slice, 0, 2);
        codes += kPanelColumns;
        CNTK_UNROLLED(int place = 0; place < kEach; ++place, to += stride) {
          store(code_less_zero<Bits>(words, place, zero) * scale, to);
        }
      }
    }
  }
}

template <int Bits>
constexpr BlockOps kOps{FixedPoint<Bits, true>::kOps, FixedPoint<Bits, false>::kOps, widen<Bits>};

}  // namespace

const BlockOps& target_block_ops(int64_t bits) { return bits == 4 ? kOps<4> : kOps<8>; }

}  // namespace cntk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
// NOLINTEND(modernize-avoid-c-arrays)

#if HWY_ONCE
namespace cntk::cpu {

HWY_EXPORT(target_block_ops);

const BlockOps& block_ops(int64_t bits) { return HWY_DYNAMIC_DISPATCH(target_block_ops)(bits); }

}  // namespace cntk::cpu
#endif
