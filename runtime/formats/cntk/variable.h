#pragma once

#include <functional>
#include <span>

#include "graph/expression.h"
#include "ops/sequences.h"

namespace cntk {

/// A CNTK value: a row-major sample, with a row for each position of its dynamic axes if it has any.
struct Variable {
  /// In rising order: combining two variables gives the later of their kinds.
  enum class Axes { none, batch, sequence, step };  // a step is one frame of each sequence, inside a recurrence

  Value value;
  Axes axes = Axes::none;
  SequenceAxis axis;
  /// Of the result of an ONNX node: what the next such node needs to know.
  struct OnnxOrigin;
  std::shared_ptr<const OnnxOrigin> onnx;

  /// The number of axes before the sample's.
  int lead() const { return axes == Axes::none ? 0 : 1; }
  int rank() const { return value.rank() - lead(); }
  Shape sample() const { return axes_of(value.shape(), lead()); }

  Variable with(const Value& other) const { return {other, axes, axis}; }
  Variable with_sample(const Shape& shape) const;
  /// The sample as a vector.
  Variable flat() const { return with_sample({product(sample())}); }
  /// With axes of size 1 in front, where CNTK would append them.
  Variable with_rank_at_least(int64_t wanted) const;

  /// Where a static axis, as CNTK counts them, lies in `value`.
  int position(int64_t static_axis) const;

  /// The value with a row axis, of size 1 if there are no dynamic axes; and the way back.
  Value rows() const;
  Variable with_rows(const Value& rows) const;

  /// A sample without a sequence axis is a sequence of one frame.
  Sequences sequences() const;
  static Variable of(const Sequences& x) { return {x.frames, Axes::sequence, x.axis}; }

  /// The same values on the dynamic axes of `other`, repeated as needed.
  Variable on_axes_of(const Variable& other) const;
};

using Variables = std::vector<Variable>;

/// The first of the operands with the most dynamic axes.
const Variable& leader_of(std::span<const Variable> operands);

/// Applies `work` to values that broadcast against each other as CNTK's operands do.
Variable broadcast_apply(const Variables& operands, const std::function<Value(const Values&)>& work);
Variable broadcast_call(Fn fn, const Variables& operands);

}  // namespace cntk
