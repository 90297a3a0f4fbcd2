#pragma once

#include <span>

#include "graph/operation.h"

namespace cntk {

/// Every operation of the graph.
std::span<const Operation* const> all_operations();

}  // namespace cntk
