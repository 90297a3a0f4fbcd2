#pragma once

#include "ops/elementwise.h"
#include "ops/shape_ops.h"

// Short spellings, in which ONNX's operations are written out.
namespace cntk::onnx {

Value operator-(const Value& a, double b);
Value operator/(const Value& a, double b);
Value minimum(const Value& a, const Value& b);
Value maximum(const Value& a, const Value& b);
Value maximum(const Value& a, double b);
Value clamp(const Value& x, const Value& lowest, const Value& highest);
Value clamp(const Value& x, double lowest, double highest);
/// The remainder that has the sign of the divisor.
Value floor_mod(const Value& a, const Value& b);

// These give 1 or 0 in their operands' type.
Value less(const Value& a, const Value& b);
Value less(const Value& a, double b);
Value equal(const Value& a, const Value& b);
Value equal(const Value& a, double b);

/// The condition may have any type.
Value select(const Value& condition, const Value& then, const Value& otherwise);
Value select(const Value& condition, const Value& then, double otherwise);

Value as_index(const Value& x);
/// float64, unless x is real already.
Value as_real(const Value& x);
/// A size, in the type of `like`.
Value size_like(const Value& like, const Dim& size);
/// An int64 vector.
Value sizes_value(const Shape& sizes);

/// A scalar from a tensor of any shape, in row-major order.
Value element(const Value& x, int64_t position);
/// One position of an axis, without that axis.
Value item(const Value& x, int axis, const Dim& position);
/// Stacks tensors along a new axis.
Value stack(Values items, int axis);
/// A vector, shaped to lie along one of `rank` axes when it is broadcast.
Value along(const Value& vector, int axis, int rank);
Value flip(const Value& x, int axis);
/// Each position of an axis `times` in a row.
Value repeat_each(const Value& x, int axis, const Dim& times);
Shape with_axis(Shape shape, int axis, const Dim& size);
Ints axes_from(int first, int rank);

/// An index into an axis that goes on beyond its ends as `mode` says: "edge", "reflect", "symmetric" or "wrap".
Value folded_index(const Value& index, const Dim& extent, std::string_view mode);
/// The places of the elements that `indices` picks along an axis of `shape`, among all its elements. The indices must
/// be in range, and have the same rank.
Value flat_places(const Shape& shape, const Value& indices, int axis);
/// An element of `data` for each of `indices`.
Value take_along(const Value& data, const Value& indices, int axis);

/// What two shapes broadcast to, where a size that is not known yet may turn out to be 1.
Shape joint_shape(const Shape& a, const Shape& b);
/// call(), on operands that broadcast as joint_shape() says.
Value broadcasting(Fn fn, Values operands);

}  // namespace cntk::onnx
