#pragma once

#include "graph/graph.h"

namespace cntk::op {

/// Of each square matrix in the last two axes.
extern const Operation determinant;

}  // namespace cntk::op
