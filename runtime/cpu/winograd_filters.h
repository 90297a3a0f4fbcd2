#pragma once

#include "cpu/packed_matrix.h"
#include "cpu/winograd_transforms.h"

namespace cntk::cpu {

constexpr int64_t kFilterSide = 3;
/// A filter is kept as its 36 terms, and then its 9 taps, for the tiles that the method can't take.
constexpr int64_t kFilterParts = kPatchTerms + kFilterSide * kFilterSide;

/// Fills one panel of `parts` [kFilterParts * inputs, outputs] from filters [outputs, 3, 3, inputs]. Those of a
/// transposed convolution are [inputs, 3, 3, outputs], and become the plain one that gives the same.
void spread_filters(const float* filters, bool transposed, const Panels& parts, int64_t panel);

}  // namespace cntk::cpu
