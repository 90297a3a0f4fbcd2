// Int8 GEMM microkernels, with and without VNNI.

#include "cpu/gemm_int8.h"

#include <algorithm>
#include <cstring>
#include <utility>

// Highway compiles the rest of this file once for each instruction set. AVX3_DL is the first that multiplies bytes.
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm_int8.cpp"
#include <hwy/foreach_target.h>

#include "cpu/vector_math-inl.h"

// NOLINTBEGIN(modernize-avoid-c-arrays): vector types can't be template arguments
HWY_BEFORE_NAMESPACE();
namespace cntk::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<uint8_t> kBytes;
constexpr hn::ScalableTag<int8_t> kSignedBytes;
constexpr int64_t kByteLanes = hn::MaxLanes(kBytes);
using Integers = hn::Vec<decltype(kInts)>;

/// Flipping the top bit of an int8 adds 128 to it.
constexpr uint8_t shift_of(bool is_signed) { return is_signed ? 128 : 0; }

void quantize(const float* from, float scale, int32_t zero, bool is_signed, uint8_t* to, int64_t length) {
  const uint8_t shift = shift_of(is_signed);
  for_vectors(length, [&](int64_t i, auto count) {
    const auto bytes = to_bytes(load(from + i, count) / all(scale), zero + shift);
    hn::StoreN(hn::Xor(bytes, hn::Set(kNarrow, shift)), kNarrow, to + i, lanes_of(count));
  });
}

void add(const uint8_t* a, const uint8_t* b, const float* scales, const float* zeros, uint8_t* to, int64_t length) {
  const auto reader = [&](const uint8_t* from, int operand) {
    return [from, scale = scales[operand], zero = zeros[operand]](int64_t i, auto count) {
      return (hn::ConvertTo(kTag, hn::PromoteTo(kInts, hn::LoadN(kNarrow, from + i, lanes_of(count)))) - all(zero)) *
             all(scale);
    };
  };
  const auto first = reader(a, 0);
  const auto second = reader(b, 1);
  const float scale = scales[2];
  const auto zero = static_cast<int32_t>(zeros[2]);
  for_vectors(length, [&](int64_t i, auto count) {
    hn::StoreN(to_bytes((first(i, count) + second(i, count)) / all(scale), zero), kNarrow, to + i, lanes_of(count));
  });
}

int32_t sum(const uint8_t* row, int64_t count) {
  constexpr hn::ScalableTag<uint64_t> kSums;
  auto sums = hn::Zero(kSums);
  for (int64_t i = 0; i < count; i += kByteLanes) sums += hn::SumsOf8(hn::LoadN(kBytes, row + i, count - i));
  return static_cast<int32_t>(hn::ReduceSum(kSums, sums));
}

// Without an instruction for it, a product of bytes needs registers of its own.
constexpr bool kHasDotProduct = HWY_TARGET <= HWY_AVX3_DL || HWY_ARCH_ARM;
constexpr int kMostVectors = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM ? 4 : 2;
constexpr int kMostRows = kHasDotProduct ? 6 : 4;
constexpr int64_t kPanelWidth = kMostVectors * kLanes;

template <bool SmallPairs>
HWY_INLINE void add_products(hn::Vec<decltype(kBytes)> a, hn::Vec<decltype(kSignedBytes)> b, Integers& sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL
  // Given the intrinsic, GCC copies every sum to memory in every step.
  asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  constexpr hn::ScalableTag<int16_t> kShorts;
  sum = SmallPairs
            ? sum + hn::WidenMulPairwiseAdd(kInts, hn::SatWidenMulPairwiseAdd(kShorts, a, b), hn::Set(kShorts, 1))
            : hn::SumOfMulQuadAccumulate(kInts, a, b, sum);
#endif
}

HWY_INLINE auto four_bytes_at(const uint8_t* place) {
  int32_t four = 0;
  std::memcpy(&four, place, sizeof four);
  return hn::BitCast(kBytes, hn::Set(kInts, four));
}

/// Leaves the sums in rows of kPanelWidth. Fetches from `ahead` on, `step` bytes for each four rows of the panel.
template <int Rows, int Vectors, bool SmallPairs>
HWY_NOINLINE void multiply_block(const ByteTile& tile, int64_t first_row, const int8_t* ahead, int64_t step,
                                 int32_t* results) {
  Integers sums[Rows][Vectors];
  const uint8_t* a[Rows];
  CNTK_UNROLLED(int row = 0; row < Rows; ++row) {
    a[row] = tile.origins[first_row + row];
    CNTK_UNROLLED(int v = 0; v < Vectors; ++v) sums[row][v] = hn::Zero(kInts);
  }
  const int8_t* b = tile.b;
  const int64_t* run = tile.runs.data();
  int64_t place = *run;
  int64_t run_end = place + 4 * tile.quads;
  for (;;) {
    __builtin_prefetch(ahead, 0, 2);
    CNTK_UNROLLED(int row = 0; row < Rows; ++row) {
      const auto factors = four_bytes_at(a[row] + place);
      CNTK_UNROLLED(int v = 0; v < Vectors; ++v) {
        add_products<SmallPairs>(factors, hn::LoadU(kSignedBytes, b + v * kByteLanes), sums[row][v]);
      }
    }
    b += Vectors * kByteLanes;
    ahead += step;
    place += 4;
    if (place != run_end) continue;
    if (++run == tile.runs.data() + tile.runs.size()) break;
    place = *run;
    run_end = place + 4 * tile.quads;
  }
  CNTK_UNROLLED(int v = 0; SmallPairs && v < Vectors; ++v) {
    for (int64_t entry = tile.large.starts[v]; entry < tile.large.starts[v + 1]; ++entry) {
      const auto weights = hn::LoadU(kSignedBytes, tile.large.vectors + entry * kByteLanes);
      CNTK_UNROLLED(int row = 0; row < Rows; ++row)
      add_products<true>(four_bytes_at(a[row] + tile.large.places[entry]), weights, sums[row][v]);
    }
  }
  CNTK_UNROLLED(int row = 0; row < Rows; ++row) {
    CNTK_UNROLLED(int v = 0; v < Vectors; ++v)
    hn::StoreU(sums[row][v], kInts, results + row * kPanelWidth + v * kLanes);
  }
}

template <bool SmallPairs>
constexpr auto kBlocks = []<int... I>(std::integer_sequence<int, I...>) {
  return std::array{multiply_block<I % kMostRows + 1, I / kMostRows + 1, SmallPairs>...};
}(std::make_integer_sequence<int, kMostRows * kMostVectors>{});

void multiply(const ByteTile& tile) {
  const auto& blocks = tile.has_small_pairs ? kBlocks<!kHasDotProduct> : kBlocks<false>;
  const int64_t vectors = (tile.columns + kLanes - 1) / kLanes;
  const int64_t step = fetch_step(vectors * kByteLanes, (tile.rows + kMostRows - 1) / kMostRows);
  // Enough sums to repay a call of the epilogue.
  constexpr int64_t kFinishedRows = 384 / kPanelWidth;
  HWY_ALIGN int32_t sums[kFinishedRows * kPanelWidth];
  static const auto finish = epilogue_ops().finish;
  const int8_t* ahead = tile.next_b;
  for (int64_t row = 0, first = 0; row < tile.rows; ahead += step * std::ssize(tile.runs) * tile.quads) {
    const int64_t rows = next_block_rows(tile.rows - row, kMostRows);
    blocks[(vectors - 1) * kMostRows + rows - 1](tile, row, ahead, step, sums + (row - first) * kPanelWidth);
    row += rows;
    if (row < tile.rows && row - first + kMostRows <= kFinishedRows) continue;
    finish(*tile.epilogue, {sums, kPanelWidth, tile.first_row + first, row - first, tile.first_column, tile.columns,
                            tile.row_sums != nullptr ? tile.row_sums + first : nullptr});
    first = row;
  }
}

}  // namespace

const ByteOps& target_bytes() {
  static constexpr ByteOps kOps{kLanes, kPanelWidth, kHasDotProduct, quantize, add, sum, multiply};
  return kOps;
}

}  // namespace cntk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
// NOLINTEND(modernize-avoid-c-arrays)

#if HWY_ONCE
namespace cntk::cpu {

HWY_EXPORT(target_bytes);

const ByteOps& byte_ops() { return HWY_DYNAMIC_DISPATCH(target_bytes)(); }

}  // namespace cntk::cpu
#endif
