// Winograd's input and output transforms.

#include "cpu/winograd_transforms.h"

// Highway compiles the rest of this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/winograd_transforms.cpp"
#include <hwy/foreach_target.h>

#include "cpu/vector_math-inl.h"

// NOLINTBEGIN(modernize-avoid-c-arrays): vector types can't be template arguments
HWY_BEFORE_NAMESPACE();
namespace cntk::cpu::HWY_NAMESPACE {
namespace {

constexpr float kNear2 = kNearPoint * kNearPoint;
constexpr float kFar2 = kFarPoint * kFarPoint;

/// The coefficients of term i are those of the polynomial that is zero at every finite point but the ith.
HWY_INLINE void spread_line(const Vec (&x)[kPatchSide], Vec (&terms)[kPatchSide]) {
  const auto outer = [&](int i) {
    return hn::MulAdd(all(kNear2 * kFar2), x[i], hn::NegMulAdd(all(kNear2 + kFar2), x[i + 2], x[i + 4]));
  };
  const auto pair = [&](int i, float point, float other_squared) {
    const Vec even = hn::NegMulAdd(all(other_squared), x[2], x[4]);
    const Vec odd = hn::NegMulAdd(all(other_squared), x[1], x[3]);
    terms[i] = hn::MulAdd(all(point), odd, even);
    terms[i + 1] = hn::NegMulAdd(all(point), odd, even);
  };
  terms[0] = outer(0);
  pair(1, kNearPoint, kFar2);
  pair(3, kFarPoint, kNear2);
  terms[5] = outer(1);
}

/// Result j weighs each sum by its point to the power of j.
HWY_INLINE void collect_line(const Vec (&sums)[kPatchSide], Vec (&results)[kTileSide]) {
  const Vec near_even = sums[1] + sums[2];
  const Vec near_odd = sums[1] - sums[2];
  const Vec far_even = sums[3] + sums[4];
  const Vec far_odd = sums[3] - sums[4];
  results[0] = sums[0] + near_even + far_even;
  results[1] = hn::MulAdd(all(kNearPoint), near_odd, all(kFarPoint) * far_odd);
  results[2] = hn::MulAdd(all(kNear2), near_even, all(kFar2) * far_even);
  results[3] = hn::MulAdd(all(kNear2 * kNearPoint), near_odd, hn::MulAdd(all(kFar2 * kFarPoint), far_odd, sums[5]));
}

/// Transforms down the columns of read(row, column), and then along the rows into write(row, results).
template <int Axes, int Side, auto Transform, class Read, class Write>
HWY_INLINE void transform_tile(const Read& read, const Write& write) {
  Vec halfway[kPatchSide][Side];
  Vec line[kPatchSide];
  CNTK_UNROLLED(int column = 0; Axes == 2 && column < kPatchSide; ++column) {
    CNTK_UNROLLED(int row = 0; row < kPatchSide; ++row) line[row] = read(row, column);
    Transform(line, halfway[column]);
  }
  CNTK_UNROLLED(int row = 0; row < (Axes == 2 ? Side : 1); ++row) {
    CNTK_UNROLLED(int column = 0; column < kPatchSide; ++column)
    line[column] = Axes == 2 ? halfway[column][row] : read(0, column);
    Vec results[Side];
    Transform(line, results);
    CNTK_UNROLLED(int column = 0; column < Side; ++column) write(row, column, results[column]);
  }
}

template <int Axes>
void spread(const float* patch, int64_t line_stride, int64_t pixel_stride, int64_t channels, float* terms,
            int64_t term_stride) {
  for_vectors(channels, [&](int64_t i, auto count) {
    float* next = terms + i;
    transform_tile<Axes, kPatchSide, spread_line>(
        [&](int row, int column) { return load(patch + row * line_stride + column * pixel_stride + i, count); },
        [&](int, int, Vec term) {
          store(term, next);
          next += term_stride;
        });
  });
}

template <int Axes>
bool collect(const WinogradTile& given) {
  const WinogradTile tile = given;  // The compiler then knows that stores leave it alone.
  Vec squares = all(0);
  for_vectors(tile.channels, [&](int64_t i, auto count) {
    const Vec bias = load(tile.bias + i);
    transform_tile<Axes, kTileSide, collect_line>(
        [&](int row, int column) { return load(tile.sums + (row * kPatchSide + column) * tile.term_stride + i); },
        [&](int row, int column, Vec sum) {
          // The windows of the four corners cover the patch.
          if (row % (kTileSide - 1) == 0 && column % (kTileSide - 1) == 0) squares = hn::MulAdd(sum, sum, squares);
          if (row >= tile.height || column >= tile.width) return;
          const int64_t place = row * tile.line_stride + column * tile.pixel_stride + i;
          sum += tile.addend != nullptr ? bias + load(tile.addend + place, count) : bias;
          store(tile.activation.clips ? rectified(sum, all(tile.activation.ceiling)) : sum, tile.result + place, count);
        });
  });
  if (!hn::AllTrue(kTag, squares < all(kInfinity))) return false;
  for (int64_t row = 0; row < tile.height; ++row)
    tile.activation.finish(tile.result + row * tile.line_stride, tile.pixel_stride, tile.width, tile.channels);
  return true;
}

}  // namespace

const WinogradOps& target_winograd(size_t axes) {
  static constexpr std::array kOps{WinogradOps{spread<1>, collect<1>}, WinogradOps{spread<2>, collect<2>}};
  return kOps[axes - 1];
}

}  // namespace cntk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
// NOLINTEND(modernize-avoid-c-arrays)

#if HWY_ONCE
namespace cntk::cpu {

HWY_EXPORT(target_winograd);

const WinogradOps& winograd_ops(size_t axes) { return HWY_DYNAMIC_DISPATCH(target_winograd)(axes); }

}  // namespace cntk::cpu
#endif
