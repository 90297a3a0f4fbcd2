#pragma once

#include <optional>

#include "graph/rewrite.h"

namespace cntk::converter {

/// A rule: scales and shifts of each channel go into a convolution's weights and one bias.
Values fold_affine_after_convolution(const NodePtr& node, const Uses& uses);

/// A rule: leaves only the windows for which onnx_pads() has an answer.
Values spell_windows(const NodePtr& node, const Uses& uses);

/// The "pads" of a Conv or Pool, if fixed numbers can describe them.
std::optional<Ints> onnx_pads(const Node& node);

}  // namespace cntk::converter
