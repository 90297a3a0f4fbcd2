#pragma once

#include "cpu/packed_matrix.h"

namespace cntk::cpu {

constexpr int64_t kFilterSide = 3;

/// The floats of scratch memory that spread_filters() needs.
inline int64_t spreading_floats(int64_t inputs) { return kFilterSide * kFilterSide * inputs * Panels::width(); }

/// Fills one panel of `terms` [6 * 6 * inputs, outputs] from filters [outputs, 3, 3, inputs]. Those of a transposed
/// convolution are [inputs, 3, 3, outputs], and become the plain one that gives the same.
void spread_filters(const float* filters, bool transposed, const Panels& terms, int64_t panel, float* scratch);

}  // namespace cntk::cpu
