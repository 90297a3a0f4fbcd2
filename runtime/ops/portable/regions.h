#pragma once

#include "ops/portable.h"

namespace cntk::portable {

/// x [N, height, width, channels] and regions [R, 4] give [R, rows, columns, channels].
struct RoiAlign {
  Long batch, height, width, channels, rows, columns, samples, takes_maximum;

  /// A bilinear sample, or for a maximum, as ONNX defines it, the largest of its four weighted terms.
  template <class Real>
  CNTK_FN Real sample(const auto* image, Real y, Real x) const {
    if (!(y >= -1 && y <= Real(height) && x >= -1 && x <= Real(width)) || height * width == 0) return 0;
    y = y < 0 ? 0 : y > Real(height - 1) ? Real(height - 1) : y;
    x = x < 0 ? 0 : x > Real(width - 1) ? Real(width - 1) : x;
    Real result = 0;
    for (int corner = 0; corner < 4; ++corner) {
      const Long row = Long(y) + (corner / 2 != 0 && Long(y) + 1 < height ? 1 : 0);
      const Long column = Long(x) + (corner % 2 != 0 && Long(x) + 1 < width ? 1 : 0);
      const Real term = (corner / 2 != 0 ? y - floor(y) : 1 - (y - floor(y))) *
                        (corner % 2 != 0 ? x - floor(x) : 1 - (x - floor(x))) *
                        widen(image[(row * width + column) * channels]);
      result = takes_maximum == 0 ? result + term : corner == 0 || term > result ? term : result;
    }
    return result;
  }

  CNTK_FN Long samples_along(auto side) const {
    constexpr Long kMost = 1 << 12;
    return samples > 0 ? samples : side > kMost ? kMost : side > 0 ? Long(ceil(side)) : 0;
  }

  CNTK_FN void operator()(Index i, const auto* x, const auto* regions, const auto* images, auto* out) const {
    using Real = decltype(widen(*x));
    const Long bin = i / channels;
    const Long region = bin / (rows * columns);
    // A device goes on after a bad index, which is reported later.
    if (images[region] < 0 || images[region] >= batch) return;
    const auto* image = x + images[region] * height * width * channels + i % channels;
    const Real bin_width = widen(regions[region * 4 + 2]) / Real(columns);
    const Real bin_height = widen(regions[region * 4 + 3]) / Real(rows);
    const Real left = widen(regions[region * 4]) + Real(bin % columns) * bin_width;
    const Real top = widen(regions[region * 4 + 1]) + Real(bin / columns % rows) * bin_height;
    const Long across = samples_along(bin_width);
    const Long down = samples_along(bin_height);
    Real result = 0;
    for (Long k = 0; k < across * down; ++k) {
      const Long row = k / across;
      const Real value = sample(image, top + (Real(row) + Real(0.5)) * bin_height / Real(down),
                                left + (Real(k % across) + Real(0.5)) * bin_width / Real(across));
      result = takes_maximum == 0 ? result + value / Real(across * down) : k == 0 || value > result ? value : result;
    }
    store(out + i, result);
  }
};

}  // namespace cntk::portable
