#pragma once

#include "formats/cntk/network.h"

namespace cntk::converter {

/// A distinct name for each Parameter node, by its index. One in a named layer is called as in Python, `hidden.W`.
/// Where that is not enough, a layer is called by its kind and its place among those of that kind, as in `Dense2.W`,
/// and failing that the uid follows.
std::map<int, std::string> weight_names(const Network& network);

}  // namespace cntk::converter
