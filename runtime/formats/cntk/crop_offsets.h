#pragma once

#include "formats/cntk/translation.h"

namespace cntk {

/// For a Crop that gives no offsets: the x and y that line its operands up, found by following each back through
/// convolutions and poolings to a node that they share.
Ints crop_offsets(const TranslateContext& crop);

}  // namespace cntk
