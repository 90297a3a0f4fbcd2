#include "ops/checks.h"

#include <algorithm>

#include "base/error.h"

namespace cntk {

void expect_inputs(const Types& inputs, size_t fewest, size_t most) {
  if (inputs.size() < fewest || inputs.size() > most) {
    fail("expected {} operands, found {}", inputs.size() < fewest ? fewest : most, inputs.size());
  }
}

void expect_shape(const Type& type, const Shape& shape, std::string_view role) {
  if (!std::ranges::equal(type.shape, shape, may_equal)) {
    fail("{} should have the shape {}, not {}", role, to_string(shape), to_string(type.shape));
  }
}

void expect_rank(const Type& type, size_t rank, std::string_view role) {
  if (type.shape.size() != rank) fail("{} should have {} axes, not the shape {}", role, rank, to_string(type.shape));
}

void expect_rank_at_least(const Type& type, size_t rank, std::string_view role) {
  if (type.shape.size() < rank)
    fail("{} should have {} axes or more, not the shape {}", role, rank, to_string(type.shape));
}

void expect_indices(const Type& type, std::string_view role) {
  if (type.dtype != DType::i64) fail("{} should be int64, not {}", role, name_of(type.dtype));
}

DType common_type(const Types& inputs) {
  const DType first = computed_as(inputs.at(0).dtype);
  for (const Type& input : inputs) {
    if (computed_as(input.dtype) != first) fail("the operands mix {} and {}", name_of(first), name_of(input.dtype));
  }
  return first;
}

DType common_real_type(const Types& inputs) {
  const DType dtype = common_type(inputs);
  if (!is_real(dtype)) refuse("{} is not supported here; the operands should be real", name_of(dtype));
  return dtype;
}

int normalized_axis(int64_t axis, size_t rank) {
  const auto axes = static_cast<int64_t>(rank);
  if (axis < -axes || axis >= axes) fail("there is no axis {} among {} axes", axis, rank);
  return static_cast<int>(axis < 0 ? axis + axes : axis);
}

AxisSplit::AxisSplit(const Extents& extents, int64_t axis)
    : outer(element_count(std::span(extents).first(axis))),
      extent(extents[axis]),
      inner(element_count(std::span(extents).subspan(axis + 1))) {}

}  // namespace cntk
