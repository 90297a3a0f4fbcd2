#pragma once

#include <array>

#include "graph/graph.h"

namespace cntk {

namespace op {
extern const Operation propose_regions;
}  // namespace op

/// The settings of Faster R-CNN's proposal layer.
struct Proposals {
  int64_t candidates;  ///< how many of the best boxes compete; all, if not positive
  int64_t count;       ///< how many are given, padded with zeros
  double overlap;      ///< a box is dropped if it overlaps a better one by this share
  double min_size;     ///< in pixels of the original image
  double stride = 16;
  Ints scales{8, 16, 32};
};

/// Of the square from which the anchors are derived.
constexpr float kAnchorSide = 16;

/// The width and height of each of a cell's anchors.
std::vector<std::array<float, 2>> anchor_sizes(const Ints& scales);

/// Boxes [N, count, 4] from scores [N, 2 * anchors, H, W], corrections [N, 4 * anchors, H, W], and the padded, scaled
/// and original width and height of each image [N, 6].
Value propose_regions(const Value& scores, const Value& corrections, const Value& image_sizes,
                      const Proposals& settings);

}  // namespace cntk
