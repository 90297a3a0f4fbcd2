// Microkernels for convolutions with few outputs, or small groups.

#include "cpu/conv_f32.h"

// Highway compiles the rest of this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/conv_f32.cpp"
#include <hwy/foreach_target.h>

#include "cpu/vector_math-inl.h"

// NOLINTBEGIN(modernize-avoid-c-arrays): vector types can't be template arguments
HWY_BEFORE_NAMESPACE();
namespace cntk::cpu::HWY_NAMESPACE {
namespace {

constexpr int kRows = kManyRegisters ? 6 : 3;

/// A block at the end repeats the last row, and drops those results.
HWY_INLINE void find_rows(const GemmTile& tile, int64_t first, const float* (&rows)[kRows]) {
  CNTK_UNROLLED(int row = 0; row < kRows; ++row)
  rows[row] = tile.origins[std::min(first + row, tile.rows - 1)] + tile.skipped;
}

HWY_INLINE void finish(const GemmTile& tile, int64_t row, Vec sum) {
  if (row >= tile.rows) return;
  sum += load(tile.bias, tile.columns);
  if (tile.addend != nullptr) sum += load(tile.addend + row * tile.c_stride, tile.columns);
  if (tile.activation.clips) sum = rectified(sum, all(tile.activation.ceiling));
  store(sum, tile.c + row * tile.c_stride, tile.columns);
}

template <int Columns>
HWY_FLATTEN void multiply_columns(const GemmTile& given) {
  const GemmTile tile = given;  // The compiler then knows that stores leave it alone.
  const int64_t length = std::ssize(tile.runs) * tile.depth;
  for (int64_t first = 0; first < tile.rows; first += kRows) {
    const float* a[kRows];
    find_rows(tile, first, a);
    Vec sums[kRows][Columns];
    CNTK_UNROLLED(auto& row : sums) CNTK_UNROLLED(Vec & sum : row) sum = all(0);
    const float* b = tile.b;
    for (const int64_t run : tile.runs) {
      for_vectors(tile.depth, [&](int64_t i, auto count) {
        CNTK_UNROLLED(int row = 0; row < kRows; ++row) {
          const Vec x = load(a[row] + run + i, count);
          CNTK_UNROLLED(int column = 0; column < Columns; ++column)
          sums[row][column] = hn::MulAdd(x, load(b + column * length + i, count), sums[row][column]);
        }
      });
      b += tile.depth;
    }
    CNTK_UNROLLED(int row = 0; row < kRows; ++row) {
      Vec totals = all(0);
      CNTK_UNROLLED(int column = Columns - 1; column >= 0; --column)
      totals = hn::IfThenElse(hn::FirstN(kTag, column + 1), hn::SumOfLanes(kTag, sums[row][column]), totals);
      finish(tile, first + row, totals);
    }
  }
}

void multiply_groups(const GemmTile& given, auto count) {
  const GemmTile tile = given;
  const auto lanes = hn::Iota(kInts, 0);
  const auto within = hn::Set(kInts, static_cast<int32_t>(tile.depth - 1));
  for (int64_t first = 0; first < tile.rows; first += kRows) {
    const float* a[kRows];
    find_rows(tile, first, a);
    Vec totals[kRows];
    CNTK_UNROLLED(Vec & total : totals) total = all(0);
    const float* b = tile.b;
    for (int turn = 0; turn < tile.depth; turn += 4) {
      Vec sums[kRows][4];
      CNTK_UNROLLED(auto& row : sums) CNTK_UNROLLED(Vec & sum : row) sum = all(0);
      for (const int64_t run : tile.runs) {
        CNTK_UNROLLED(int row = 0; row < kRows; ++row) {
          const Vec x = load(a[row] + run, count);
          CNTK_UNROLLED(int r = 0; r < 4; ++r) sums[row][r] = hn::MulAdd(x, load(b + r * kLanes), sums[row][r]);
        }
        b += 4 * kLanes;
      }
      CNTK_UNROLLED(int r = 0; r < 4; ++r) {
        const auto sources =
            hn::IndicesFromVec(kTag, hn::BitwiseIfThenElse(within, lanes + hn::Set(kInts, turn + r), lanes));
        CNTK_UNROLLED(int row = 0; row < kRows; ++row) totals[row] += hn::TableLookupLanes(sums[row][r], sources);
      }
    }
    CNTK_UNROLLED(int row = 0; row < kRows; ++row) finish(tile, first + row, totals[row]);
  }
}

}  // namespace

void target_thin(const GemmTile& tile) {
  constexpr std::array kWidths{multiply_columns<1>, multiply_columns<2>, multiply_columns<3>, multiply_columns<4>};
  static_assert(kWidths.size() == kThinColumns);
  kWidths[tile.columns - 1](tile);
}

void target_small_groups(const GemmTile& tile) {
  tile.columns == kLanes ? multiply_groups(tile, Whole{}) : multiply_groups(tile, tile.columns);
}

}  // namespace cntk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
// NOLINTEND(modernize-avoid-c-arrays)

#if HWY_ONCE
namespace cntk::cpu {

HWY_EXPORT(target_thin);
HWY_EXPORT(target_small_groups);

void multiply_thin(const GemmTile& tile) { HWY_DYNAMIC_DISPATCH(target_thin)(tile); }
void multiply_small_groups(const GemmTile& tile) { HWY_DYNAMIC_DISPATCH(target_small_groups)(tile); }

}  // namespace cntk::cpu
#endif
