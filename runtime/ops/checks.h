#pragma once

#include "graph/graph.h"

// Checks that type inference shares. Each fails with what it expected and what it found.
namespace cntk {

void expect_inputs(const Types& inputs, size_t fewest, size_t most);
inline void expect_inputs(const Types& inputs, size_t count) { expect_inputs(inputs, count, count); }
void expect_shape(const Type& type, const Shape& shape, std::string_view role);
void expect_rank(const Type& type, size_t rank, std::string_view role);
void expect_rank_at_least(const Type& type, size_t rank, std::string_view role);
void expect_indices(const Type& type, std::string_view role);

/// The type in which all of `inputs` are computed.
DType common_type(const Types& inputs);
DType common_real_type(const Types& inputs);

/// Resolves an axis that may count from the end.
int normalized_axis(int64_t axis, size_t rank);

/// A shape as [outer, extent, inner] around one axis.
struct AxisSplit {
  AxisSplit(const Extents& extents, int64_t axis);
  int64_t outer, extent, inner;
};

}  // namespace cntk
