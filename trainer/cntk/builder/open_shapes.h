#pragma once

#include "formats/cntk/network.h"

namespace cntk {

/// A column-major shape as CNTK showed it: [3 x 4].
std::string shown_shape(const Ints& shape);

/// Whether a column-major shape has a size of 0, which is to be inferred.
bool is_open(const Ints& shape);

/// CNTK's rules for the sizes that a parameter leaves open. The parameter is the operand of `user` at `position`, and
/// `operands` has the shapes that are known. Empty if they don't settle it.
std::optional<Ints> complete_shape(const Ints& declared, const NetworkNode& user, size_t position,
                                   const std::vector<std::optional<Ints>>& operands);

}  // namespace cntk
