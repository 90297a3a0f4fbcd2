#include "cpu/vector_bytes.h"

#include <algorithm>
#include <cstring>
#include <utility>

// Highway compiles the rest of this file once for each instruction set. AVX3_DL is the first that multiplies bytes.
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/vector_bytes.cpp"
#include <hwy/foreach_target.h>

#include "cpu/vector_math-inl.h"

// NOLINTBEGIN(modernize-avoid-c-arrays): vector types can't be template arguments
HWY_BEFORE_NAMESPACE();
namespace cntk::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::Rebind<uint8_t, Tag> kNarrow;
constexpr hn::ScalableTag<uint8_t> kBytes;
constexpr hn::ScalableTag<int8_t> kSignedBytes;
constexpr int64_t kByteLanes = hn::MaxLanes(kBytes);
using Integers = hn::Vec<decltype(kInts)>;

/// Flipping the top bit of an int8 adds 128 to it.
constexpr uint8_t shift_of(bool is_signed) { return is_signed ? 128 : 0; }

HWY_INLINE auto to_bytes(Vec steps, int32_t zero) {
  return hn::DemoteTo(kNarrow, hn::NearestInt(hn::Min(hn::Max(steps, all(-512)), all(512))) + hn::Set(kInts, zero));
}

void widen(const uint8_t* from, bool is_signed, float* to, int64_t length) {
  const uint8_t shift = shift_of(is_signed);
  for_vectors(length, [&](int64_t i, auto count) {
    const auto bytes = hn::Xor(hn::LoadN(kNarrow, from + i, lanes_of(count)), hn::Set(kNarrow, shift));
    store(hn::ConvertTo(kTag, hn::PromoteTo(kInts, bytes)) - all(shift), to + i, count);
  });
}

void quantize(const float* from, float scale, int32_t zero, bool is_signed, uint8_t* to, int64_t length) {
  const uint8_t shift = shift_of(is_signed);
  for_vectors(length, [&](int64_t i, auto count) {
    const auto bytes = to_bytes(load(from + i, count) / all(scale), zero + shift);
    hn::StoreN(hn::Xor(bytes, hn::Set(kNarrow, shift)), kNarrow, to + i, lanes_of(count));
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

HWY_INLINE void add_products(hn::Vec<decltype(kBytes)> a, hn::Vec<decltype(kSignedBytes)> b, Integers& sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL
  // Given the intrinsic, GCC copies every sum to memory in every step.
  asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::SumOfMulQuadAccumulate(kInts, a, b, sum);
#endif
}

/// Leaves the sums in rows of kPanelWidth. Fetches from `ahead` on, `step` bytes for each four rows of the panel.
template <int Rows, int Vectors>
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
      int32_t four = 0;
      std::memcpy(&four, a[row] + place, sizeof four);
      const auto factors = hn::BitCast(kBytes, hn::Set(kInts, four));
      CNTK_UNROLLED(int v = 0; v < Vectors; ++v) {
        add_products(factors, hn::LoadU(kSignedBytes, b + v * kByteLanes), sums[row][v]);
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
  CNTK_UNROLLED(int row = 0; row < Rows; ++row) {
    CNTK_UNROLLED(int v = 0; v < Vectors; ++v)
    hn::StoreU(sums[row][v], kInts, results + row * kPanelWidth + v * kLanes);
  }
}

/// Turns the sums of a block into results.
void finish_block(const ByteTile& given, int64_t first_row, int64_t rows, const int32_t* sums) {
  const ByteTile tile = given;  // The compiler then knows that stores leave it alone.
  const Vec steps_in_one = all(1 / tile.result_scale);
  const auto put = [&](Vec real, int64_t place, auto count) {
    if (tile.reals != nullptr) return store(real, tile.reals + place, count);
    hn::StoreN(to_bytes(real * steps_in_one, tile.result_zero), kNarrow, tile.bytes + place, lanes_of(count));
  };
  HWY_ALIGN float waiting[kMostRows * kPanelWidth];
  if (tile.activation.other != nullptr && tile.columns < kPanelWidth) std::ranges::fill(waiting, 0.0F);
  for_vectors(tile.columns, [&](int64_t i, auto count) {
    const Integers offset = hn::LoadU(kInts, tile.column_sums + i) * hn::Set(kInts, tile.a_zero);
    const Vec factor = load(tile.b_scales + i) * all(tile.a_scale);
    const Vec bias = load(tile.bias + i);
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t place = (first_row + row) * tile.result_stride + i;
      Integers exact = hn::LoadU(kInts, sums + row * kPanelWidth + i) - offset;
      if (tile.row_sums != nullptr)
        exact -= hn::Set(kInts, tile.row_sums[first_row + row]) * hn::LoadU(kInts, tile.b_zeros + i);
      Vec real = hn::MulAdd(hn::ConvertTo(kTag, exact), factor, bias);
      if (tile.addend != nullptr) real += load(tile.addend + place, count);
      if (tile.activation.clips) real = rectified(real, all(tile.activation.ceiling));
      tile.activation.other != nullptr ? store(real, waiting + row * kPanelWidth + i) : put(real, place, count);
    }
  });
  if (tile.activation.other == nullptr) return;
  tile.activation.other(waiting, waiting, waiting, waiting, rows * kPanelWidth);
  for (int64_t row = 0; row < rows; ++row) {
    for_vectors(tile.columns, [&](int64_t i, auto count) {
      put(load(waiting + row * kPanelWidth + i), (first_row + row) * tile.result_stride + i, count);
    });
  }
}

void multiply(const ByteTile& tile) {
  static constexpr auto kBlocks = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{multiply_block<I % kMostRows + 1, I / kMostRows + 1>...};
  }(std::make_integer_sequence<int, kMostRows * kMostVectors>{});
  const int64_t vectors = (tile.columns + kLanes - 1) / kLanes;
  const int64_t step = fetch_step(vectors * kByteLanes, (tile.rows + kMostRows - 1) / kMostRows);
  HWY_ALIGN int32_t sums[kMostRows * kPanelWidth];
  const int8_t* ahead = tile.next_b;
  for (int64_t row = 0; row < tile.rows; ahead += step * std::ssize(tile.runs) * tile.quads) {
    const int64_t rows = next_block_rows(tile.rows - row, kMostRows);
    kBlocks[(vectors - 1) * kMostRows + rows - 1](tile, row, ahead, step, sums);
    finish_block(tile, row, rows, sums);
    row += rows;
  }
}

}  // namespace

const ByteOps& target_bytes() {
  static constexpr ByteOps kOps{kLanes, kPanelWidth, widen, quantize, sum, multiply};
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
