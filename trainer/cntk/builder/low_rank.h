#pragma once

#include "formats/cntk/network.h"

namespace cntk {

/// Replaces a parameter W, a matrix, by the product of W_U and W_V. They have the fewest singular values whose sum is
/// more than `share` of the whole, rounded up to a multiple of `step`. Returns that number. A product with W becomes
/// two thin ones.
int64_t factorize(Network& network, int parameter, double share, int64_t step);

/// Whether the node is a parameter with two axes, both longer than 1.
bool is_matrix(const NetworkNode& node);

}  // namespace cntk
