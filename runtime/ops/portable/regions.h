#pragma once

#include "ops/portable.h"

namespace cntk::portable {

/// x [N, height, width, channels] and regions [R, 4] give [R, rows, columns, channels].
struct RoiAlign {
  Long batch, height, width, channels, rows, columns, samples, takes_maximum;

  /// Calls visit(corner, pixel, weight) for the four terms of a bilinear sample, or for none if it is outside.
  template <class Real>
  CNTK_FN void for_corners(Real y, Real x, const auto& visit) const {
    if (!(y >= -1 && y <= Real(height) && x >= -1 && x <= Real(width)) || height * width == 0) return;
    y = y < 0 ? 0 : y > Real(height - 1) ? Real(height - 1) : y;
    x = x < 0 ? 0 : x > Real(width - 1) ? Real(width - 1) : x;
    const Real down = y - Real(Long(y));
    const Real across = x - Real(Long(x));
    for (int corner = 0; corner < 4; ++corner) {
      const Long row = Long(y) + (corner / 2 != 0 && Long(y) + 1 < height ? 1 : 0);
      const Long column = Long(x) + (corner % 2 != 0 && Long(x) + 1 < width ? 1 : 0);
      visit(corner, row * width + column,
            (corner / 2 != 0 ? down : 1 - down) * (corner % 2 != 0 ? across : 1 - across));
    }
  }

  CNTK_FN Long samples_along(auto side) const {
    constexpr Long kMost = 1 << 12;
    return samples > 0 ? samples : side > kMost ? kMost : side > 0 ? Long(ceil(side)) : 0;
  }

  /// Calls visit(sample, samples, y, x) for each sample of a bin.
  CNTK_FN void for_samples(Long bin, const auto* regions, const auto& visit) const {
    using Real = decltype(widen(*regions));
    const Long region = bin / (rows * columns);
    const Real bin_width = widen(regions[region * 4 + 2]) / Real(columns);
    const Real bin_height = widen(regions[region * 4 + 3]) / Real(rows);
    const Real left = widen(regions[region * 4]) + Real(bin % columns) * bin_width;
    const Real top = widen(regions[region * 4 + 1]) + Real(bin / columns % rows) * bin_height;
    const Long across = samples_along(bin_width);
    const Long down = samples_along(bin_height);
    for (Long k = 0; k < across * down; ++k) {
      const Long row = k / across;
      visit(k, across * down, top + (Real(row) + Real(0.5)) * bin_height / Real(down),
            left + (Real(k % across) + Real(0.5)) * bin_width / Real(across));
    }
  }

  /// A maximum, as ONNX defines it, is that of the weighted terms.
  CNTK_FN void operator()(Index i, const auto* x, const auto* regions, const auto* images, auto* out) const {
    using Real = decltype(widen(*x));
    const Long bin = i / channels;
    const Long image = images[bin / (rows * columns)];
    // A device goes on after a bad index, which is reported later.
    if (image < 0 || image >= batch) return;
    const auto* pixels = x + image * height * width * channels + i % channels;
    Real result = 0;
    for_samples(bin, regions, [&](Long k, Long count, Real row, Real column) {
      Real value = 0;
      for_corners(row, column, [&](int corner, Long pixel, Real weight) {
        const Real term = weight * widen(pixels[pixel * channels]);
        value = takes_maximum == 0 ? value + term : corner == 0 || term > value ? term : value;
      });
      result = takes_maximum == 0 ? result + value / Real(count) : k == 0 || value > result ? value : result;
    });
    store(out + i, result);
  }
};

}  // namespace cntk::portable
