#pragma once

#include <functional>

#include "graph/operation.h"

namespace cntk::cuda {

/// Statements that leave the value of instruction i in `t<i>`. operand(n) is code for the value of operand n.
/// If the results go on in a `storage` of half precision, activations take forms that are quicker, and exact enough.
std::string expression_code(const Expression& expression, const std::function<std::string(int)>& operand,
                            DType storage);

/// A function `activate` that applies the layer's activation, if it has one.
std::string activation_code(const Node& layer);

}  // namespace cntk::cuda
