#include "formats/onnx/idioms.h"

#include <algorithm>
#include <numeric>

#include "formats/onnx/assumptions.h"
#include "ops/checks.h"

namespace cntk::onnx {

Value operator-(const Value& a, double b) { return a - number(a, b); }
Value operator/(const Value& a, double b) { return a / number(a, b); }
Value minimum(const Value& a, const Value& b) { return call(Fn::min, {a, b}); }
Value maximum(const Value& a, const Value& b) { return call(Fn::max, {a, b}); }
Value maximum(const Value& a, double b) { return maximum(a, number(a, b)); }
Value clamp(const Value& x, const Value& lowest, const Value& highest) { return minimum(maximum(x, lowest), highest); }
Value clamp(const Value& x, double lowest, double highest) { return clamp(x, number(x, lowest), number(x, highest)); }
Value less(const Value& a, const Value& b) { return call(Fn::less, {a, b}); }
Value less(const Value& a, double b) { return less(a, number(a, b)); }
Value equal(const Value& a, const Value& b) { return call(Fn::equal, {a, b}); }
Value equal(const Value& a, double b) { return equal(a, number(a, b)); }

Value floor_mod(const Value& a, const Value& b) {
  const Value rest = is_real(a.dtype()) ? call(Fn::fmod, {a, b}) : a - a / b * b;
  return select(select(less(b, 0), less(number(a, 0), rest), less(rest, 0)), rest + b, rest);
}

Value select(const Value& condition, const Value& then, const Value& otherwise) {
  return broadcasting(Fn::select, {cast(condition, then.dtype()), then, otherwise});
}

Value select(const Value& condition, const Value& then, double otherwise) {
  return select(condition, then, number(then, otherwise));
}

Value as_index(const Value& x) { return cast(x, DType::i64); }
Value as_real(const Value& x) { return is_real(x.dtype()) ? x : cast(x, DType::f64); }
Value size_like(const Value& like, const Dim& size) { return cast(size_value(size), like.dtype()); }

Value sizes_value(const Shape& sizes) {
  if (is_static(sizes)) return constant(Tensor::of(evaluate(sizes, {})));
  Values items;
  for (const Dim& size : sizes) items.push_back(size_value(size));
  return stack(items, 0);
}

Value element(const Value& x, int64_t position) { return item(flatten_from(x, 0), 0, position); }

Value item(const Value& x, int axis, const Dim& position) { return squeeze(slice(x, axis, position, 1), axis); }

Value stack(Values items, int axis) {
  for (Value& each : items) each = unsqueeze(each, axis);
  return concat(std::move(items), axis);
}

Value along(const Value& vector, int axis, int rank) {
  return reshape(vector, Shape{product(vector.shape())} + Shape(rank - 1 - normalized_axis(axis, rank), 1));
}

Value flip(const Value& x, int axis) { return slice(x, axis, x.dim(axis) - 1, x.dim(axis), -1); }

Value repeat_each(const Value& x, int axis, const Dim& times) {
  if (times == 1) return x;
  const Value apart = unsqueeze(x, axis + 1);
  return reshape(expand(apart, with_axis(apart.shape(), axis + 1, times)),
                 with_axis(x.shape(), axis, x.dim(axis) * times));
}

Shape with_axis(Shape shape, int axis, const Dim& size) {
  shape[normalized_axis(axis, shape.size())] = size;
  return shape;
}

Ints axes_from(int first, int rank) {
  Ints axes(std::max(rank - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Value folded_index(const Value& index, const Dim& extent, std::string_view mode) {
  if (mode == "edge") return clamp(index, size_value(0), size_value(extent - 1));
  if (mode == "wrap") return floor_mod(index, size_value(extent));
  const int64_t repeats_edge = mode == "symmetric" ? 1 : 0;
  const Dim period = max((extent - 1 + repeats_edge) * 2, 1);
  const Value phase = floor_mod(index, size_value(period));
  return select(less(phase, size_value(extent)), phase, size_value(period - repeats_edge) - phase);
}

Value flat_places(const Shape& shape, const Value& indices, int axis) {
  expect_rank(indices.type(), shape.size(), "the indices");
  const auto stride = [&](int of) { return size_value(product(axes_of(shape, of + 1))); };
  Value starts = size_value(0);
  for (int other = 0; other < indices.rank(); ++other) {
    if (other == axis || indices.dim(other) == 1) continue;
    Value positions = iota(indices.dim(other));
    if (indices.dim(other) != shape[other]) positions = checked_index(positions, shape[other], false);
    starts = starts + along(positions * stride(other), other, indices.rank());
  }
  return indices * stride(axis) + starts;
}

Value take_along(const Value& data, const Value& indices, int axis) {
  return gather(flatten_from(data, 0), flat_places(data.shape(), indices, axis));
}

Shape joint_shape(const Shape& a, const Shape& b) {
  Shape joint = broadcast_shapes(a, b);
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const Dim& first = a[a.size() - back];
    const Dim& second = b[b.size() - back];
    if (first == second || first.is_constant() || second.is_constant()) continue;
    joint[joint.size() - back] = Assumptions::current().broadcast(first, second);
  }
  return joint;
}

Value broadcasting(Fn fn, Values operands) {
  Shape joint;
  Shape plain;
  for (const Value& operand : operands) {
    joint = joint_shape(joint, operand.shape());
    plain = broadcast_shapes(plain, operand.shape());
  }
  // Among sizes that are not known, call() takes the first. That operand is stretched to the joint size.
  for (int back = 1; back <= std::ssize(joint); ++back) {
    if (joint.end()[-back] == plain.end()[-back]) continue;
    Value& first =
        *std::ranges::find_if(operands, [&](const Value& x) { return x.rank() >= back && x.dim(-back) != 1; });
    first = expand(first, with_axis(first.shape(), -back, joint.end()[-back]));
  }
  return call(fn, std::move(operands));
}

}  // namespace cntk::onnx
