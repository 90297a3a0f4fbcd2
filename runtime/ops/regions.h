#pragma once

#include "graph/operation.h"

namespace cntk {

namespace op {
extern const Operation suppress_overlaps, roi_align;
}  // namespace op

/// Non-maximum suppression of boxes [batch, boxes, 4], as two opposite corners, by scores [batch, classes, boxes].
/// Each class of each sample keeps at most `most` boxes, whose scores are over `lowest_score`; a box is dropped if it
/// shares more than `overlap` with a better one. Gives the boxes' numbers [batch, classes, most], best first, and then
/// -1.
Value suppress_overlaps(const Value& boxes, const Value& scores, const Dim& most, const Value& overlap,
                        const Value& lowest_score);

struct RoiSampling {
  int64_t height, width;
  int64_t samples;  ///< along each side of a bin; 0 for about one a pixel
  bool takes_maximum;
};

/// Pools bilinear samples of x [N, H, W, C] into [regions, height, width, C]. A region is the left, top, width and
/// height of a part of the image that `images` names.
Value roi_align(const Value& x, const Value& regions, const Value& images, const RoiSampling& sampling);

namespace portable {
struct RoiAlign;
}  // namespace portable
portable::RoiAlign roi_align_of(const Call& call);

}  // namespace cntk
