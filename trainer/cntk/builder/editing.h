#pragma once

#include "builder/builder.h"

namespace cntk {

enum class CloneParameters { learnable, constant, shared };

/// Copies what lies between the keys of `arguments` and `outputs`, to compute it from their values instead. Gives the
/// new outputs. Each copy's name is the origin's, a dot and the original's.
std::vector<int> clone_function(NetworkBuilder& builder, const std::map<int, int>& arguments,
                                const std::vector<int>& outputs, CloneParameters parameters, const Origin& origin);

/// The roots of a network that is like the one behind `roots`, with each link to a key of `replacements` going to its
/// value. A replacement may be computed from any node of `model`, even from the one that it replaces. Nodes that
/// change are copied, so the model stays as it is.
std::vector<int> replace_links(NetworkBuilder& builder, const std::vector<int>& model, const std::vector<int>& roots,
                               const std::map<int, int>& replacements);

}  // namespace cntk
