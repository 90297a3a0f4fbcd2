#pragma once

#include <algorithm>

#include "cpu/packed_matrix.h"
#include "cpu/winograd_transforms.h"
#include "ops/conv_pool.h"

namespace cntk::cpu {

constexpr int64_t kFilterSide = 3;

/// How Winograd's method is applied to a convolution: along one or two of its axes, three taps at a time. The filter is
/// cut into pieces of three taps on those axes and one on the others. Each piece has its own patch, and the patches'
/// terms lie side by side, as more channels would.
struct WinogradPlan {
  /// The plan that saves the most, for a node with constant weights. None if it would not save enough.
  static std::optional<WinogradPlan> best_for(const Node& node);
  /// For no axes, it describes the direct method.
  WinogradPlan(const Node& node, Ints transformed);

  bool transforms(size_t axis) const { return std::ranges::count(axes, static_cast<int64_t>(axis)) != 0; }
  int64_t terms() const { return axes.size() == 2 ? kPatchTerms : axes.size() == 1 ? kPatchSide : 1; }
  int64_t pieces_along(size_t axis) const {
    return transforms(axis) ? ceil_div(kernel[axis], kFilterSide) : kernel[axis];
  }
  int64_t piece_count() const;
  /// Where in the filter each piece begins.
  std::vector<Ints> pieces() const;
  int64_t depth() const { return piece_count() * inputs; }
  int64_t taps() const { return element_count(kernel); }

  /// Whether it is much faster than the direct method for results [batch, ...] of these sizes, or just faster.
  bool pays(const Extents& positions, double most_share = 1) const;

  /// The filters are kept as their terms, and then as their taps, for what the method can't take.
  int64_t packed_rows() const { return terms() * depth() + taps() * inputs; }
  Panels terms_in(float* packed, const float* bias) const { return {packed, terms() * depth(), outputs, bias}; }
  Panels taps_in(float* packed, const float* bias) const {
    return {packed + Panels::floats_for(terms() * depth(), outputs), taps() * inputs, outputs, bias};
  }
  /// Fills one panel of both from filters [outputs, kernel..., inputs]. Those of a transposed convolution are
  /// [inputs, kernel..., outputs], and become the plain one that gives the same.
  void pack(const float* filters, bool transposed, float* packed, int64_t panel) const;

  Ints axes, kernel, dilations;
  int64_t inputs, outputs;

 private:
  double cost(const Extents& positions) const;
};

}  // namespace cntk::cpu
