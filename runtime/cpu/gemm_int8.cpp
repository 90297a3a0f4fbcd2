// Int8 GEMM microkernels, with and without an instruction for dot products: VNNI, or Arm's SDOT.

#include "cpu/gemm_int8.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/processor.h"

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
  // Narrowing four vectors costs little more than narrowing one.
  constexpr hn::ScalableTag<int16_t> kShorts;
  for (; length >= kByteLanes; length -= kByteLanes, from += kByteLanes, to += kByteLanes) {
    const auto steps = [&](int v) {
      return hn::NearestInt(hn::Min(hn::Max(load(from + v * kLanes) / all(scale), all(-255)), all(255)));
    };
    const auto half = [&](int v) {
      return hn::OrderedDemote2To(kShorts, steps(v), steps(v + 1)) +
             hn::Set(kShorts, static_cast<int16_t>(zero + shift));
    };
    hn::StoreU(hn::Xor(hn::OrderedDemote2To(kBytes, half(0), half(2)), hn::Set(kBytes, shift)), kBytes, to);
  }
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
constexpr bool kMayHaveDotProduct = HWY_TARGET <= HWY_AVX3_DL || HWY_ARCH_ARM;
constexpr int kMostVectors = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM ? 4 : 2;
constexpr int kMostRows = kMayHaveDotProduct ? 6 : 4;
constexpr int64_t kPanelWidth = kMostVectors * kLanes;

enum class Method : uint8_t { widening, small_pairs, dot_product };

/// SDOT takes only signed bytes. So the rows' are lessened by 128, and the sums start at 128 times those of the
/// columns.
template <Method How>
constexpr bool kShiftsRows = HWY_ARCH_ARM && How == Method::dot_product;

template <Method How>
HWY_INLINE void add_products(hn::Vec<decltype(kBytes)> a, hn::Vec<decltype(kSignedBytes)> b, Integers& sum) {
  constexpr hn::ScalableTag<int16_t> kShorts;
  if constexpr (How == Method::widening) {
    sum = hn::SumOfMulQuadAccumulate(kInts, a, b, sum);
  } else if constexpr (How == Method::small_pairs) {
    sum += hn::WidenMulPairwiseAdd(kInts, hn::SatWidenMulPairwiseAdd(kShorts, a, b), hn::Set(kShorts, 1));
  } else {
#if HWY_ARCH_ARM
    // Highway uses it only beside bfloat16, which Neoverse N1 and Cortex-A76 lack.
    asm(".arch_extension dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sum.raw) : "w"(a.raw), "w"(b.raw));
#elif HWY_TARGET <= HWY_AVX3_DL
    // Given the intrinsic, GCC copies every sum to memory in every step.
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#endif
  }
}

/// The first sums of a tile whose rows are shifted.
template <Method How>
void sum_columns(const ByteTile& tile, int64_t vectors, int32_t* starts) {
  const int8_t* end = tile.b + std::ssize(tile.runs) * tile.quads * vectors * kByteLanes;
  Integers sums[kMostVectors];
  for (Integers& sum : sums) sum = hn::Zero(kInts);
  for (const int8_t* b = tile.b; b != end; b += vectors * kByteLanes) {
    CNTK_UNROLLED(int v = 0; v < kMostVectors; ++v) {
      if (v < vectors) add_products<How>(hn::Set(kBytes, 1), hn::LoadU(kSignedBytes, b + v * kByteLanes), sums[v]);
    }
  }
  CNTK_UNROLLED(int v = 0; v < kMostVectors; ++v) hn::StoreU(hn::ShiftLeft<7>(sums[v]), kInts, starts + v * kLanes);
}

HWY_INLINE auto four_bytes_at(const uint8_t* place) {
  int32_t four = 0;
  std::memcpy(&four, place, sizeof four);
  return hn::BitCast(kBytes, hn::Set(kInts, four));
}

/// Leaves the sums in rows of kPanelWidth. Fetches from `ahead` on, `step` bytes for each four rows of the panel.
template <int Rows, int Vectors, Method How>
HWY_NOINLINE void multiply_block(const ByteTile& tile, int64_t first_row, const int8_t* ahead, int64_t step,
                                 const int32_t* starts, int32_t* results) {
  Integers sums[Rows][Vectors];
  const uint8_t* a[Rows];
  CNTK_UNROLLED(int row = 0; row < Rows; ++row) {
    a[row] = tile.origins[first_row + row];
    CNTK_UNROLLED(int v = 0; v < Vectors; ++v)
    sums[row][v] = kShiftsRows<How> ? hn::LoadU(kInts, starts + v * kLanes) : hn::Zero(kInts);
  }
  const int8_t* b = tile.b;
  const int64_t* run = tile.runs.data();
  int64_t place = *run;
  int64_t run_end = place + 4 * tile.quads;
  for (;;) {
    __builtin_prefetch(ahead, 0, 2);
    CNTK_UNROLLED(int row = 0; row < Rows; ++row) {
      auto factors = four_bytes_at(a[row] + place);
      if constexpr (kShiftsRows<How>) factors = hn::Xor(factors, hn::Set(kBytes, shift_of(true)));
      CNTK_UNROLLED(int v = 0; v < Vectors; ++v) {
        add_products<How>(factors, hn::LoadU(kSignedBytes, b + v * kByteLanes), sums[row][v]);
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
  CNTK_UNROLLED(int v = 0; How == Method::small_pairs && v < Vectors; ++v) {
    for (int64_t entry = tile.large.starts[v]; entry < tile.large.starts[v + 1]; ++entry) {
      const auto weights = hn::LoadU(kSignedBytes, tile.large.vectors + entry * kByteLanes);
      CNTK_UNROLLED(int row = 0; row < Rows; ++row)
      add_products<How>(four_bytes_at(a[row] + tile.large.places[entry]), weights, sums[row][v]);
    }
  }
  CNTK_UNROLLED(int row = 0; row < Rows; ++row) {
    CNTK_UNROLLED(int v = 0; v < Vectors; ++v)
    hn::StoreU(sums[row][v], kInts, results + row * kPanelWidth + v * kLanes);
  }
}

template <Method How>
constexpr auto kBlocks = []<int... I>(std::integer_sequence<int, I...>) {
  return std::array{multiply_block<I % kMostRows + 1, I / kMostRows + 1, How>...};
}(std::make_integer_sequence<int, kMostRows * kMostVectors>{});

template <Method How>
void multiply_by(const ByteTile& tile) {
  const int64_t vectors = (tile.columns + kLanes - 1) / kLanes;
  const int64_t step = fetch_step(vectors * kByteLanes, (tile.rows + kMostRows - 1) / kMostRows);
  // Enough sums to repay a call of the epilogue.
  constexpr int64_t kFinishedRows = 384 / kPanelWidth;
  HWY_ALIGN int32_t sums[kFinishedRows * kPanelWidth];
  static const auto finish = epilogue_ops().finish;
  HWY_ALIGN int32_t starts[kPanelWidth] = {};
  if constexpr (kShiftsRows<How>) sum_columns<How>(tile, vectors, starts);
  const int8_t* ahead = tile.next_b;
  for (int64_t row = 0, first = 0; row < tile.rows; ahead += step * std::ssize(tile.runs) * tile.quads) {
    const int64_t rows = next_block_rows(tile.rows - row, kMostRows);
    kBlocks<How>[(vectors - 1) * kMostRows + rows - 1](tile, row, ahead, step, starts,
                                                       sums + (row - first) * kPanelWidth);
    row += rows;
    if (row < tile.rows && row - first + kMostRows <= kFinishedRows) continue;
    finish(*tile.epilogue, {sums, kPanelWidth, tile.first_row + first, row - first, tile.first_column, tile.columns,
                            tile.row_sums != nullptr ? tile.row_sums + first : nullptr});
    first = row;
  }
}

bool has_dot_product() {
  static const bool kHasIt = kMayHaveDotProduct && processor::has_byte_dot_product();
  return kHasIt;
}

void multiply(const ByteTile& tile) {
  // On x86, the target says which it is, and the other code need not be compiled.
  if constexpr (HWY_ARCH_ARM || !kMayHaveDotProduct) {
    if (!has_dot_product())
      return tile.has_small_pairs ? multiply_by<Method::small_pairs>(tile) : multiply_by<Method::widening>(tile);
  }
  if constexpr (kMayHaveDotProduct) multiply_by<Method::dot_product>(tile);
}

}  // namespace

const ByteOps& target_bytes() {
  static const ByteOps kOps{kLanes, kPanelWidth, has_dot_product(), quantize, add, sum, multiply};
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
