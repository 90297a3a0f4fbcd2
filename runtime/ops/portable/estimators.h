#pragma once

#include "ops/portable.h"

namespace cntk::portable {

/// One row of x [rows, features] through every tree. A branch is four integers: its feature, the outcomes that
/// pass, and the links for failing and passing. A negative link is the complement of a leaf, whose votes lie between
/// two `starts`.
struct TreeEnsemble {
  enum Outcome { kGreater = 1, kEqual = 2, kLess = 4, kMissing = 8 };
  enum Kind { kSum, kMin, kMax };
  Long features, trees, outputs, kind;

  CNTK_FN static int next(const auto* branch, const auto* x, auto threshold) {
    const auto value = widen(x[branch[0]]);
    const bool is_missing = value != value;  // NOLINT(misc-redundant-expression): a device has no std::isnan
    const int outcome = is_missing ? 3 : int(value <= threshold) + int(value < threshold);
    return branch[2 + (branch[1] >> outcome & 1)];
  }

  CNTK_FN void operator()(Index i, const auto* x, const auto* roots, const auto* branches, const auto* thresholds,
                          const auto* starts, const auto* columns, const auto* weights, auto* out) const {
    // Several trees are walked at once, so that their loads overlap.
    constexpr int kAbreast = 8;
    x += i * features;
    out += i * outputs;
    const double untouched = kind == kSum ? 0 : kind == kMin ? -log(0.0) : log(0.0);
    for (Long output = 0; output < outputs; ++output) store(out + output, untouched);
    for (Long first = 0; first < trees; first += kAbreast) {
      int links[kAbreast];  // NOLINT(modernize-avoid-c-arrays): a device has no std::array
      for (int k = 0; k < kAbreast; ++k) links[k] = first + k < trees ? roots[first + k] : -1;
      for (bool walks = true; walks;) {
        walks = false;
        for (int& link : links) {
          if (link < 0) continue;
          link = next(branches + Long(4) * link, x, widen(thresholds[link]));
          walks = true;
        }
      }
      for (int k = 0; k < kAbreast && first + k < trees; ++k) {
        for (int vote = starts[~links[k]]; vote < starts[~links[k] + 1]; ++vote) {
          const auto so_far = widen(out[columns[vote]]);
          const auto weight = widen(weights[vote]);
          store(out + columns[vote], kind == kSum                          ? so_far + weight
                                     : (weight < so_far) == (kind == kMin) ? weight
                                                                           : so_far);
        }
      }
    }
    for (Long output = 0; output < outputs; ++output) {
      if (widen(out[output]) == untouched) store(out + output, 0);
    }
  }
};

/// One row of pairwise [rows, classes, classes], by coordinate descent on the quadratic form p' Q p.
struct CouplePairs {
  Long classes;

  CNTK_FN double form(const auto* pairwise, Long a, Long b) const {
    const auto wins = [&](Long first, Long second) { return double(widen(pairwise[first * classes + second])); };
    if (a != b) return -wins(a, b) * wins(b, a);
    double sum = 0;
    for (Long other = 0; other < classes; ++other) sum += other == a ? 0 : wins(other, a) * wins(other, a);
    return sum;
  }

  CNTK_FN void operator()(Index i, const auto* pairwise, auto* p) const {
    constexpr int kMostRounds = 100;
    const double tolerance = 0.005 / double(classes);
    pairwise += i * classes * classes;
    p += i * classes;
    const auto slope = [&](Long a) {
      double sum = 0;
      for (Long b = 0; b < classes; ++b) sum += form(pairwise, a, b) * widen(p[b]);
      return sum;
    };
    for (Long a = 0; a < classes; ++a) store(p + a, 1 / double(classes));
    for (int round = 0; round < kMostRounds; ++round) {
      double value = 0;
      for (Long a = 0; a < classes; ++a) value += widen(p[a]) * slope(a);
      bool is_settled = true;
      for (Long a = 0; a < classes; ++a) {
        const double gap = slope(a) - value;
        is_settled = is_settled && gap < tolerance && -gap < tolerance;
      }
      if (is_settled) return;
      for (Long a = 0; a < classes; ++a) {
        const double own_slope = slope(a);
        const double curvature = form(pairwise, a, a);
        const double step = (value - own_slope) / curvature;
        value = (value + step * (step * curvature + 2 * own_slope)) / ((1 + step) * (1 + step));
        for (Long b = 0; b < classes; ++b) store(p + b, (widen(p[b]) + (a == b ? step : 0)) / (1 + step));
      }
    }
  }
};

}  // namespace cntk::portable
