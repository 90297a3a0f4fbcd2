#pragma once

#include "formats/onnx/import.h"

namespace cntk::onnx {

/// Some axes of a tensor, as an operand lists them. Their number is known on loading, but which they are may not be.
/// Then what depends on them is computed in the graph.
class Axes {
 public:
  /// Without a list, they are the first `count`.
  Axes(const ImportContext& context, const Value& given, int rank, int count = 0);

  int count() const { return count_; }
  bool are_fixed() const { return !list_; }
  /// Non-negative, in the order of the list.
  const Ints& fixed() const { return fixed_; }

  /// Whether an axis is listed, as an int64 scalar.
  Value has(int axis) const;
  /// Element `first` + i of `values`, if the axis is number i of the list; otherwise `absent`.
  Value pick(const Value& values, int axis, const Value& absent, int first = 0) const;
  /// The shape without these axes, or with axes of size 1 in their places.
  Shape removed_from(const Shape& shape) const;
  Shape inserted_into(const Shape& shape) const;
  /// The number of elements before the one listed axis, its size, and the number after it.
  Shape around(const Shape& shape) const;

 private:
  Value listed_before(int axis) const;

  const ImportContext& context_;
  int count_;
  Ints fixed_;
  Value list_;
};

}  // namespace cntk::onnx
