#pragma once

#include "distributed/quantizer.h"

// The quantiser's work on one bit, as kernels for a CPU and float32. They go over the memory once, where its
// elementwise code and sums take several passes.
namespace cntk::distributed {

/// The words and levels of a matrix that is split at zero, with rows of zeros up to `rows`.
Quantizer::Packed pack_signs(const Value& matrix, int64_t rows);

/// The sum of the matrices that words [count, groups, width] and their levels stand for.
Value add_up_signs(const Quantizer::Packed& packed);

}  // namespace cntk::distributed
