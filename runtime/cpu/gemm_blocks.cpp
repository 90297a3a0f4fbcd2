#include "cpu/gemm_blocks.h"

#include <cmath>

#include "ops/block_quantized.h"

// Highway compiles the rest of this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm_blocks.cpp"
#include <hwy/foreach_target.h>

#include "cpu/vector_math-inl.h"

// NOLINTBEGIN(modernize-avoid-c-arrays): vector types can't be template arguments
HWY_BEFORE_NAMESPACE();
namespace cntk::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToUnsigned<Tag> kWords;
using Words = hn::Vec<decltype(kWords)>;

// A code is masked where it lies, which saves a shift, and its factor is divided by as much as that leaves it too
// large. Only the last code of a word is shifted, for the sake of the sign bit.

template <int Bits>
HWY_INLINE Vec code_at(Words words, int place) {
  const Words code = place == kWordBits / Bits - 1
                         ? hn::ShiftRight<kWordBits - Bits>(words)
                         : hn::And(words, hn::Set(kWords, ((1U << Bits) - 1) << (place * Bits)));
  return hn::ConvertTo(kTag, hn::BitCast(kInts, code));
}

constexpr float shrinkage(int bits, int place) {
  return place == kWordBits / bits - 1 ? 1 : 1 / static_cast<float>(1U << (place * bits));
}

HWY_INLINE Vec zeros_at(const BlockPanel& panel, int64_t place) {
  return panel.zeros != nullptr ? load(panel.zeros + place) : all(panel.zero);
}

/// The shrunk factors, and then the sum of each block, which the zeros multiply.
template <int Bits>
bool prepare_as(const BlockPanel& panel, const float* row, float* prepared) {
  constexpr int kEach = kWordBits / Bits;
  static constexpr auto kShrinkage = [] {
    std::array<float, std::max<int64_t>(kLanes, kEach)> factors{};
    for (size_t i = 0; i < factors.size(); ++i) factors[i] = shrinkage(Bits, static_cast<int>(i % kEach));
    return factors;
  }();
  Vec largest = all(0);
  float* total = prepared + panel.depth;
  for (int64_t top = 0; top < panel.depth; top += panel.block) {
    Vec sum = all(0);
    for_vectors(panel.block, [&](int64_t i, auto count) {
      const Vec x = load(row + top + i, count);
      store(x * load(kShrinkage.data() + i % kShrinkage.size()), prepared + top + i, count);
      sum += x;
      largest = hn::Max(largest, hn::Abs(x));
    });
    *total++ = hn::ReduceSum(kTag, sum);
  }
  // Tiny factors would lose digits, and infinite terms would cancel to NaN.
  const float size = hn::ReduceMax(kTag, largest);
  return size == 0 || (size > 0x1p-64F && size < 0x1p64F);
}

template <int Bits, int Rows>
void multiply_rows(const BlockPanel& panel, const float* prepared, float* sums) {
  constexpr int kEach = kWordBits / Bits;
  constexpr int kVectors = Rows <= (kLanes == 16 ? 3 : 1) ? 4 : 2;
  // The processor's own fetching stops at the end of each page.
  constexpr int64_t kWordsAhead = 1024;
  const int64_t blocks = panel.depth / panel.block;
  const int64_t stride = panel.depth + blocks;
  std::fill_n(sums, Rows * kPanelColumns, 0.0F);
  for (int64_t block = 0; block < blocks; ++block) {
    for (int64_t column = 0; column < kPanelColumns; column += kVectors * kLanes) {
      Vec parts[Rows][kVectors];
      CNTK_UNROLLED(int row = 0; row < Rows; ++row) {
        CNTK_UNROLLED(int v = 0; v < kVectors; ++v) parts[row][v] = all(0);
      }
      const uint32_t* codes = panel.codes + block * (panel.block / kEach) * kPanelColumns + column;
      const float* x = prepared + block * panel.block;
      for (const float* end = x + panel.block; x < end; x += kEach, codes += kPanelColumns) {
        Words words[kVectors];
        CNTK_UNROLLED(int v = 0; v < kVectors; ++v) {
          words[v] = hn::LoadU(kWords, codes + v * kLanes);
          if (v * kLanes % 16 == 0) __builtin_prefetch(codes + v * kLanes + kWordsAhead);
        }
        CNTK_UNROLLED(int place = 0; place < kEach; ++place) {
          CNTK_UNROLLED(int v = 0; v < kVectors; ++v) {
            const Vec code = code_at<Bits>(words[v], place);
            CNTK_UNROLLED(int row = 0; row < Rows; ++row) {
              parts[row][v] = hn::MulAdd(all(x[row * stride + place]), code, parts[row][v]);
            }
          }
        }
      }
      CNTK_UNROLLED(int v = 0; v < kVectors; ++v) {
        const int64_t setting = block * kPanelColumns + column + v * kLanes;
        __builtin_prefetch(panel.scales + setting + kWordsAhead / 4);
        CNTK_UNROLLED(int row = 0; row < Rows; ++row) {
          float* sum = sums + row * kPanelColumns + column + v * kLanes;
          const Vec part =
              hn::NegMulAdd(zeros_at(panel, setting), all(prepared[row * stride + panel.depth + block]), parts[row][v]);
          store(hn::MulAdd(part, load(panel.scales + setting), load(sum)), sum);
        }
      }
    }
  }
}

template <int Bits>
void multiply_as(const BlockPanel& panel, const float* prepared, int64_t rows, float* sums) {
  constexpr std::array kByRows{multiply_rows<Bits, 1>, multiply_rows<Bits, 2>, multiply_rows<Bits, 3>,
                               multiply_rows<Bits, 4>};
  for (int64_t row = 0, count = 0; row < rows; row += count) {
    count = next_block_rows(rows - row, kByRows.size());
    kByRows[count - 1](panel, prepared + row * (panel.depth + panel.depth / panel.block), sums + row * kPanelColumns);
  }
}

template <int Bits>
void widen_as(const BlockPanel& panel, int64_t top, const Panels& matrix) {
  constexpr int kEach = kWordBits / Bits;
  const int64_t width = Panels::width();
  for (int64_t column = 0; column < kPanelColumns; column += kLanes) {
    const int64_t first = column / width * width;
    const int64_t stride = std::min(width, kPanelColumns - first);
    float* to = matrix.slice_at(first, 0) + column - first;
    for (int64_t row = top, end = top; row < top + matrix.depth;) {
      const int64_t block = row / panel.block;
      const Vec scale = load(panel.scales + block * kPanelColumns + column);
      const Vec zero = zeros_at(panel, block * kPanelColumns + column);
      for (end = std::min((block + 1) * panel.block, top + matrix.depth); row < end; row += kEach) {
        const Words words = hn::LoadU(kWords, panel.codes + row / kEach * kPanelColumns + column);
        CNTK_UNROLLED(int place = 0; place < kEach; ++place, to += stride) {
          store(hn::MulSub(code_at<Bits>(words, place), all(shrinkage(Bits, place)), zero) * scale, to);
        }
      }
    }
  }
}

bool prepare(const BlockPanel& panel, const float* row, float* prepared) {
  return (panel.bits == 4 ? prepare_as<4> : prepare_as<8>)(panel, row, prepared);
}

void multiply(const BlockPanel& panel, const float* prepared, int64_t rows, float* sums) {
  (panel.bits == 4 ? multiply_as<4> : multiply_as<8>)(panel, prepared, rows, sums);
}

void widen(const BlockPanel& panel, int64_t top, const Panels& matrix) {
  (panel.bits == 4 ? widen_as<4> : widen_as<8>)(panel, top, matrix);
}

}  // namespace

const BlockOps& target_block_ops() {
  static constexpr BlockOps kOps{prepare, multiply, widen};
  return kOps;
}

}  // namespace cntk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
// NOLINTEND(modernize-avoid-c-arrays)

#if HWY_ONCE
namespace cntk::cpu {

HWY_EXPORT(target_block_ops);

const BlockOps& block_ops() { return HWY_DYNAMIC_DISPATCH(target_block_ops)(); }

}  // namespace cntk::cpu
#endif
