#pragma once

#include "graph/rewrite.h"

namespace cntk::converter {

/// A rule: Faster R-CNN's proposal layer, as arithmetic on all the boxes, TopK and NonMaxSuppression.
Values spell_proposals(const NodePtr& node, const Uses& uses);

}  // namespace cntk::converter
