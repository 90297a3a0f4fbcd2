// Winograd's filter transform.

#include "cpu/winograd_filters.h"

#include <algorithm>

namespace cntk::cpu {
namespace {

constexpr int64_t kTaps = kFilterSide * kFilterSide;

/// What each tap of a line of the filter adds to each term: the powers of its point, over the product of that point's
/// distances from the others.
constexpr auto kFilterFactors = [] {
  constexpr std::array<double, kPatchSide - 1> kPoints{0, kNearPoint, -kNearPoint, kFarPoint, -kFarPoint};
  std::array<std::array<double, kFilterSide>, kPatchSide> factors{};
  for (size_t i = 0; i < kPoints.size(); ++i) {
    double distances = 1;
    for (const double other : kPoints) distances *= other == kPoints[i] ? 1 : kPoints[i] - other;
    factors[i] = {1 / distances, kPoints[i] / distances, kPoints[i] * kPoints[i] / distances};
  }
  factors.back() = {0, 0, 1};
  return factors;
}();

}  // namespace

void spread_filters(const float* filters, bool transposed, const Panels& parts, int64_t panel) {
  const int64_t inputs = parts.depth / kFilterParts;
  const int64_t outputs = parts.columns;
  const int64_t column = panel * Panels::width();
  const int64_t width = std::min(Panels::width(), outputs - column);
  const int64_t size = Panels::floats_for(inputs, width);
  float* taps = parts.slice_at(column, kPatchTerms * inputs);
  for (int64_t tap = 0; tap < kTaps; ++tap) {
    const Panels of_tap{taps + tap * size, inputs, width};
    transposed ? of_tap.pack(filters + (kTaps - 1 - tap) * outputs + column, kTaps * outputs, 1)
               : of_tap.pack(filters + (column * kTaps + tap) * inputs, 1, kTaps * inputs);
  }
  // A piece of each tap stays in the first-level cache for all the terms.
  constexpr int64_t kPiece = 512;
  const auto add_scaled = vector_ops().add_scaled;
  for (int64_t first = 0; first < size; first += kPiece) {
    const int64_t count = std::min(kPiece, size - first);
    for (int64_t term = 0; term < kPatchTerms; ++term) {
      float* sum = parts.slice_at(column, term * inputs) + first;
      std::fill_n(sum, count, 0.0F);
      for (int64_t tap = 0; tap < kTaps; ++tap) {
        const auto factor = static_cast<float>(kFilterFactors[term / kPatchSide][tap / kFilterSide] *
                                               kFilterFactors[term % kPatchSide][tap % kFilterSide]);
        if (factor != 0) add_scaled(sum, factor, taps + tap * size + first, sum, count);
      }
    }
  }
}

}  // namespace cntk::cpu
