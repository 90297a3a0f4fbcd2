// Where Winograd's method pays, and its filter transform.

#include "cpu/winograd_plan.h"

#include <algorithm>
#include <numeric>

#include "ops/plain_layers.h"

namespace cntk::cpu {
namespace {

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

/// The results' sizes, with modest guesses for those that are open.
Extents likely_positions(const Node& node) {
  const Shape& shape = node.types()[0].shape;
  Extents positions{shape[0].is_constant() ? shape[0].constant() : 1};
  for (const Dim& size : axes_of(shape, 1, shape.size() - 1))
    positions.push_back(size.is_constant() ? size.constant() : shape.size() == 3 ? 256 : 16);
  return positions;
}

}  // namespace

WinogradPlan::WinogradPlan(const Node& node, Ints transformed)
    : axes(std::move(transformed)),
      kernel(node.attributes().ints("kernel")),
      dilations(node.attributes().ints("dilations")),
      inputs(node.input(kWeights).dim(node.attributes().flag("transposed") ? 0 : -1).constant()),
      outputs(node.types()[0].shape.back().constant()) {}

std::optional<WinogradPlan> WinogradPlan::best_for(const Node& node) {
  if (!node.is(op::conv_nhwc) || !is_plain_layer(node)) return std::nullopt;
  const Window window = Window::of(node.attributes());
  const auto suits = [&](int64_t axis) { return window.kernel[axis] >= kFilterSide && window.strides[axis] == 1; };
  const Extents positions = likely_positions(node);
  std::optional<WinogradPlan> best;
  for (int64_t across = std::ssize(window.kernel) - 1; across >= 0; --across) {
    for (int64_t down = across; down >= 0 && suits(across); --down) {
      const WinogradPlan plan(node, down == across ? Ints{across} : Ints{down, across});
      if (suits(down) && (!best || plan.cost(positions) < best->cost(positions))) best = plan;
    }
  }
  // The packed weights are several times as large, which a small gain would not justify, nor one that is only guessed.
  constexpr double kMostShare = 0.8;
  const Shape& shape = node.types()[0].shape;
  const int64_t most_if_guessed = shape.size() == 3 ? 1 << 20 : 1 << 22;
  const int64_t most_weights = is_static(axes_of(shape, 1)) ? 1 << 24 : most_if_guessed;
  return best && best->pays(positions, kMostShare) && best->packed_rows() * best->outputs <= most_weights
             ? best
             : std::nullopt;
}

/// In multiply-adds for a pair of channels. The constants are fitted to timings on a Zen 5.
double WinogradPlan::cost(const Extents& positions) const {
  // A term's transform costs as much as this many channels on its other side.
  constexpr double kTransform = 12;
  // Weights that stay in no cache take as long to read as to multiply by this many rows.
  constexpr int64_t kRowsThatHideReading = 20;
  constexpr int64_t kWeightsInCache = 1 << 18;
  // The terms of a block of tiles outgrow the second-level cache beyond this many for a tile.
  constexpr double kTermsInCache = 1 << 15;
  int64_t tiles = positions[0];
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    const int64_t size = positions[axis + 1];
    tiles *= transforms(axis) ? ceil_div(size, kTileSide * dilations[axis]) * dilations[axis] : size;
  }
  const auto products = static_cast<double>(terms() * piece_count());
  const bool is_cached = terms() * depth() * outputs <= kWeightsInCache;
  const auto rows = static_cast<double>(std::max(tiles, is_cached ? 4 : kRowsThatHideReading));
  if (axes.empty()) return products * rows;
  const auto channels = static_cast<double>(inputs);
  const double idle_lanes = static_cast<double>(Panels::floats_for(1, inputs)) / channels;
  const double transforms = kTransform * idle_lanes / static_cast<double>(Panels::floats_for(1, outputs)) +
                            kTransform / static_cast<double>(depth());
  return products * (rows + static_cast<double>(tiles) * transforms) *
         std::max(products * channels / kTermsInCache, 1.0);
}

bool WinogradPlan::pays(const Extents& positions, double most_share) const {
  WinogradPlan direct = *this;
  direct.axes.clear();
  return cost(positions) < most_share * direct.cost(positions);
}

int64_t WinogradPlan::piece_count() const {
  int64_t count = 1;
  for (size_t axis = 0; axis < kernel.size(); ++axis) count *= pieces_along(axis);
  return count;
}

std::vector<Ints> WinogradPlan::pieces() const {
  std::vector<Ints> all(piece_count(), Ints(kernel.size()));
  for (int64_t piece = 0; piece < std::ssize(all); ++piece) {
    int64_t rest = piece;
    for (size_t axis = kernel.size(); axis-- > 0; rest /= pieces_along(axis))
      all[piece][axis] = rest % pieces_along(axis) * (transforms(axis) ? kFilterSide : 1);
  }
  return all;
}

void WinogradPlan::pack(const float* filters, bool transposed, float* packed, int64_t panel) const {
  const int64_t column = panel * Panels::width();
  const int64_t width = std::min(Panels::width(), outputs - column);
  const int64_t size = Panels::floats_for(inputs, width);
  const int64_t count = taps();
  float* first_tap = taps_in(packed, nullptr).slice_at(column, 0);
  for (int64_t tap = 0; tap < count; ++tap) {
    const Panels of_tap{first_tap + tap * size, inputs, width};
    transposed ? of_tap.pack(filters + (count - 1 - tap) * outputs + column, count * outputs, 1)
               : of_tap.pack(filters + (column * count + tap) * inputs, 1, count * inputs);
  }

  const Ints strides = row_major_strides(kernel);
  const auto [down, across] = std::pair(axes.front(), axes.back());
  const auto add_scaled = vector_ops().add_scaled;
  float* first_term = terms_in(packed, nullptr).slice_at(column, 0);
  const int64_t term_stride = piece_count() * size;
  for (const Ints& piece : pieces()) {
    const int64_t height = down == across ? 1 : std::min(kFilterSide, kernel[down] - piece[down]);
    const int64_t length = std::min(kFilterSide, kernel[across] - piece[across]);
    const float* corner =
        first_tap + std::inner_product(piece.begin(), piece.end(), strides.begin(), int64_t{0}) * size;
    // A part of each tap stays in the first-level cache for all the terms.
    constexpr int64_t kPart = 512;
    for (int64_t first = 0; first < size; first += kPart) {
      for (int64_t term = 0; term < terms(); ++term) {
        const std::span sum(first_term + term * term_stride + first, std::min(kPart, size - first));
        std::ranges::fill(sum, 0.0F);
        for (int64_t y = 0; y < height; ++y) {
          for (int64_t x = 0; x < length; ++x) {
            const auto factor = static_cast<float>((down == across ? 1 : kFilterFactors[term / kPatchSide][y]) *
                                                   kFilterFactors[term % kPatchSide][x]);
            const float* tap = corner + (y * strides[down] + x * strides[across]) * size + first;
            if (factor != 0) add_scaled(sum.data(), factor, tap, sum.data(), std::ssize(sum));
          }
        }
      }
    }
    first_term += size;
  }
}

}  // namespace cntk::cpu
