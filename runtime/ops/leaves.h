#pragma once

#include <optional>

#include "graph/operation.h"

namespace cntk {

namespace op {
extern const Operation input, constant, size_of;
}  // namespace op

Value input(const Type& type);
/// An input that the host reads too, such as offsets.
Value host_input(const Type& type);
Value constant(Tensor tensor);
Value scalar(DType dtype, double number);
Value zeros(DType dtype, Extents extents);
/// A size, as an int64 scalar.
Value size_value(const Dim& size);

/// Null unless the value is a constant.
const Tensor* constant_of(const Value& value);
/// The number, if the value is a constant whose elements are all the same.
std::optional<double> uniform_number(const Value& value);

}  // namespace cntk
