// Register-blocked float32 GEMM microkernels.

#include "cpu/gemm_f32.h"

#include <algorithm>
#include <utility>

// Highway compiles the rest of this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm_f32.cpp"
#include <hwy/foreach_target.h>

#include "cpu/vector_math-inl.h"

// NOLINTBEGIN(modernize-avoid-c-arrays): vector types can't be template arguments
HWY_BEFORE_NAMESPACE();
namespace cntk::cpu::HWY_NAMESPACE {
namespace {

// The product's block fills the registers.
constexpr int kMostVectors = kManyRegisters ? 4 : 3;
constexpr int kMostRows = 8;
constexpr int rows_for(int vectors) { return std::min(kMostRows, (kManyRegisters ? 24 : 12) / vectors); }

template <int Rows, int Vectors>
HWY_INLINE void finish_block(const GemmTile& tile, int64_t first_row, const Vec (&sums)[Rows][Vectors]) {
  const int64_t last_lanes = tile.columns - (Vectors - 1) * kLanes;
  const int64_t stride = tile.c_stride;
  const bool clips = tile.activation.clips;
  const Vec ceiling = all(tile.activation.ceiling);
  const float* addend = tile.addend;
  float* c = tile.c;
  CNTK_UNROLLED(int row = 0; row < Rows; ++row) {
    CNTK_UNROLLED(int v = 0; v < Vectors; ++v) {
      const int64_t place = (first_row + row) * stride + v * kLanes;
      const bool whole = v < Vectors - 1 || last_lanes == kLanes;
      Vec sum = sums[row][v];
      if (addend != nullptr) sum += whole ? load(addend + place) : load(addend + place, last_lanes);
      if (clips) sum = rectified(sum, ceiling);
      whole ? store(sum, c + place) : store(sum, c + place, last_lanes);
    }
  }
}

/// Fetches from `ahead` on, `step` bytes for each row of the panel.
template <int Rows, int Vectors>
HWY_NOINLINE void multiply_block(const GemmTile& tile, int64_t first_row, const char* ahead, int64_t step) {
  Vec sums[Rows][Vectors];
  const float* fetched = (tile.addend != nullptr ? tile.addend : tile.c) + first_row * tile.c_stride;
  CNTK_UNROLLED(int row = 0; row < Rows; ++row) {
    CNTK_UNROLLED(int v = 0; v < Vectors; ++v) {
      sums[row][v] = tile.bias != nullptr ? load(tile.bias + v * kLanes) : all(0);
      __builtin_prefetch(fetched + row * tile.c_stride + v * kLanes, 0, 2);
    }
  }
  const float* b = tile.b;
  const float* a[Rows];
  CNTK_UNROLLED(int row = 0; row < Rows; ++row) {
    a[row] = tile.origins != nullptr ? tile.origins[first_row + row] : tile.a + (first_row + row) * tile.a_stride;
  }
  for (const int64_t run : tile.runs) {
    const int64_t end = run + tile.skipped + tile.depth;
#pragma GCC unroll 2
    for (int64_t k = run + tile.skipped; k < end; ++k, b += Vectors * kLanes, ahead += step) {
      if constexpr (Rows > 2 && Vectors > 2) __builtin_prefetch(ahead, 0, 2);
      CNTK_UNROLLED(int row = 0; row < Rows; ++row) {
        const Vec factor = all(a[row][k]);
        CNTK_UNROLLED(int v = 0; v < Vectors; ++v) {
          sums[row][v] = hn::MulAdd(factor, load(b + v * kLanes), sums[row][v]);
        }
      }
    }
  }
  finish_block(tile, first_row, sums);
}

void multiply(const GemmTile& tile) {
  static constexpr auto kBlocks = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{multiply_block<std::min(I % kMostRows + 1, rows_for(I / kMostRows + 1)), I / kMostRows + 1>...};
  }(std::make_integer_sequence<int, kMostRows * kMostVectors>{});
  const int64_t vectors = (tile.columns + kLanes - 1) / kLanes;
  const int64_t most = rows_for(static_cast<int>(vectors));
  const int64_t step = fetch_step(vectors * kLanes * int64_t{sizeof(float)}, (tile.rows + most - 1) / most);
  const auto* ahead = reinterpret_cast<const char*>(tile.next_b);
  for (int64_t row = 0; row < tile.rows; ahead += step * std::ssize(tile.runs) * tile.depth) {
    const int64_t rows = next_block_rows(tile.rows - row, most);
    kBlocks[(vectors - 1) * kMostRows + rows - 1](tile, row, ahead, step);
    tile.activation.finish(tile.c + row * tile.c_stride, tile.c_stride, rows, tile.columns);
    row += rows;
  }
}

void times_vector(const float* matrix, int64_t stride, int64_t rows, int64_t columns, const float* vector,
                  float* result) {
  for (int64_t row = 0; row < rows; ++row, matrix += stride) {
    Vec sum = all(0);
    for_vectors(columns, [&](int64_t i, auto count) {
      sum = hn::MulAdd(load(matrix + i, count), load(vector + i, count), sum);
    });
    result[row] = hn::ReduceSum(kTag, sum);
  }
}

void vector_times(const float* matrix, int64_t stride, int64_t rows, int64_t columns, const float* vector, float factor,
                  float* result) {
  const auto add_up = [&]<int Vectors>(int64_t column, auto count) {
    Vec sums[Vectors];
    CNTK_UNROLLED(int v = 0; v < Vectors; ++v) sums[v] = all(0);
    for (int64_t row = 0; row < rows; ++row) {
      CNTK_UNROLLED(int v = 0; v < Vectors; ++v) {
        sums[v] = hn::MulAdd(all(vector[row]), load(matrix + row * stride + column + v * kLanes, count), sums[v]);
      }
    }
    CNTK_UNROLLED(int v = 0; v < Vectors; ++v) store(sums[v] * all(factor), result + column + v * kLanes, count);
  };
  int64_t column = 0;
  for (; column + 4 * kLanes <= columns; column += 4 * kLanes) add_up.template operator()<4>(column, Whole{});
  for_vectors(columns - column, [&](int64_t i, auto count) { add_up.template operator()<1>(column + i, count); });
}

}  // namespace

const GemmOps& target_products() {
  static constexpr GemmOps kOps{kMostVectors * kLanes, multiply, times_vector, vector_times};
  return kOps;
}

}  // namespace cntk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
// NOLINTEND(modernize-avoid-c-arrays)

#if HWY_ONCE
namespace cntk::cpu {

HWY_EXPORT(target_products);

const GemmOps& gemm_ops() { return HWY_DYNAMIC_DISPATCH(target_products)(); }

}  // namespace cntk::cpu
#endif
