#include "formats/cntk/variable.h"

#include <algorithm>

#include "base/error.h"
#include "ops/elementwise.h"
#include "ops/shape_ops.h"

namespace cntk {

Variable Variable::with_sample(const Shape& shape) const {
  return with(reshape(value, axes_of(value.shape(), 0, lead()) + shape));
}

Variable Variable::with_rank_at_least(int64_t wanted) const {
  constexpr int64_t kMostAxes = 16;
  if (wanted > kMostAxes) fail("there is no axis {}", wanted - 1);
  return wanted <= rank() ? *this : with_sample(Shape(wanted - rank(), 1) + sample());
}

int Variable::position(int64_t static_axis) const {
  if (static_axis < -rank() || static_axis >= rank())
    fail("the shape {} has no axis {}", to_string(sample()), static_axis);
  return value.rank() - 1 - static_cast<int>(static_axis < 0 ? static_axis + rank() : static_axis);
}

Value Variable::rows() const { return axes == Axes::none ? unsqueeze(value, 0) : value; }

Variable Variable::with_rows(const Value& rows) const { return with(axes == Axes::none ? squeeze(rows, 0) : rows); }

Sequences Variable::sequences() const {
  if (axes == Axes::step) refuse("an operation on whole sequences can't be part of a recurrence");
  if (axes == Axes::none) fail("the operand has no dynamic axis");
  return {value, axes == Axes::sequence ? axis : uniform_axis(value.dim(0), 1)};
}

Variable Variable::on_axes_of(const Variable& other) const {
  if (other.axes == Axes::none) return *this;
  if (axes == Axes::none) return other.with(expand(value, Shape{other.value.dim(0)} + sample()));
  if (other.axes == Axes::sequence) {
    return other.with(axes == Axes::batch ? broadcast_to_frames(value, other.axis) : align(sequences(), other.axis));
  }
  return other.with(axes == Axes::sequence ? align(sequences(), other.sequences().axis) : value);
}

const Variable& leader_of(std::span<const Variable> operands) {
  if (operands.empty()) fail("the node has no operands");
  return *std::ranges::max_element(operands, {}, &Variable::axes);
}

Variable broadcast_apply(const Variables& operands, const std::function<Value(const Values&)>& work) {
  const Variable& leader = leader_of(operands);
  Shape full;
  for (const Variable& operand : operands) full = broadcast_shapes(full, operand.sample());
  // V1 vectors are [N, 1] as often as [N]. Working without the leading ones keeps reshapes out of the way of fusion.
  size_t rank = full.size();
  while (rank > 1 && full[full.size() - rank] == 1) --rank;

  Values values;
  for (const Variable& operand : operands) {
    const Variable moved = operand.axes == Variable::Axes::none ? operand : operand.on_axes_of(leader);
    const Shape padded = Shape(full.size() - moved.rank(), 1) + moved.sample();
    values.push_back(moved.with_sample(axes_of(padded, full.size() - rank)).value);
  }
  return leader.with(work(values)).with_sample(full);
}

Variable broadcast_call(Fn fn, const Variables& operands) {
  return broadcast_apply(operands, [fn](const Values& values) { return call(fn, values); });
}

}  // namespace cntk
