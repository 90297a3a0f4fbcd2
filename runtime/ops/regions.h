#pragma once

#include "graph/graph.h"

namespace cntk {

namespace op {
extern const Operation suppress_overlaps, roi_align;
}  // namespace op

/// Non-maximum suppression of boxes [batch, boxes, 4], as two opposite corners, by scores [batch, classes, boxes].
/// Each class of each sample keeps at most `most` boxes, whose scores are over `lowest_score`; a box is dropped if it
/// shares more than `overlap` with a better one. Gives rows of sample, class and box, whose number `symbol` names.
Value suppress_overlaps(const Value& boxes, const Value& scores, const Value& most, const Value& overlap,
                        const Value& lowest_score, const std::string& symbol);

struct RoiSampling {
  int64_t height, width;
  int64_t samples;  ///< along each side of a bin; 0 for about one a pixel
  bool takes_maximum;
};

/// Pools bilinear samples of x [N, H, W, C] into [regions, height, width, C]. A region is the left, top, width and
/// height of a part of the image that `images` names.
Value roi_align(const Value& x, const Value& regions, const Value& images, const RoiSampling& sampling);

}  // namespace cntk
