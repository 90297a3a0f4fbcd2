#pragma once

#include <functional>

#include "graph/expression.h"

namespace cntk::cuda {

/// Statements that leave the value of instruction i in `t<i>`. operand(n) is code for the value of operand n.
std::string expression_code(const Expression& expression, const std::function<std::string(int)>& operand);

}  // namespace cntk::cuda
