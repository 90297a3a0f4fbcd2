#include "formats/onnx/axes.h"

#include <algorithm>

#include "ops/checks.h"
#include "ops/reductions.h"

namespace cntk::onnx {
namespace {

Value total(const Value& vector) { return reshape(reduce(vector, "sum", {0}), {}); }

}  // namespace

Axes::Axes(const ImportContext& context, const Value& given, int rank, int count) : context_(context), count_(count) {
  const Value list = given ? context.listed(given) : given;
  if (list) count_ = static_cast<int>(std::min<int64_t>(product(list.shape()).constant(), INT32_MAX));
  if (count_ > rank) fail("{} axes are listed, but there are only {}", count_, rank);
  const Tensor* known = list ? context.fixed(list) : nullptr;
  if (list && known == nullptr) {
    list_ = checked_index(flatten_from(list, 0), rank, true);
    return;
  }
  for (const int64_t axis : list ? known->to_ints() : axes_from(0, count)) {
    fixed_.push_back(normalized_axis(axis, rank));
    if (std::ranges::count(fixed_, fixed_.back()) > 1) fail("the axis {} is listed twice", axis);
  }
}

Value Axes::has(int axis) const {
  return are_fixed() ? size_value(std::ranges::count(fixed_, axis)) : total(equal(list_, axis));
}

Value Axes::listed_before(int axis) const { return total(less(list_, axis)); }

Value Axes::pick(const Value& values, int axis, const Value& absent, int first) const {
  if (are_fixed()) {
    const auto found = std::ranges::find(fixed_, axis);
    return found == fixed_.end() ? absent : element(values, first + (found - fixed_.begin()));
  }
  const Value listed = slice(flatten_from(values, 0), 0, first, count_);
  return select(has(axis), total(select(equal(list_, axis), listed, 0)), absent);
}

Shape Axes::removed_from(const Shape& shape) const {
  Shape result;
  if (are_fixed()) {
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (std::ranges::count(fixed_, axis) == 0) result.push_back(shape[axis]);
    }
    return result;
  }
  const int64_t left = std::ssize(shape) - count_;
  Value sizes = zeros(DType::i64, {left});
  for (int axis = 0; axis < std::ssize(shape); ++axis)
    sizes = sizes + equal(iota(left), axis - listed_before(axis)) * (1 - has(axis)) * size_value(shape[axis]);
  return context_.sizes(sizes);
}

Shape Axes::inserted_into(const Shape& shape) const {
  Shape result;
  auto next = shape.begin();
  for (int axis = 0; axis < std::ssize(shape) + count_; ++axis) {
    if (are_fixed()) {
      result.push_back(std::ranges::count(fixed_, axis) != 0 ? 1 : *next++);
    } else {
      result.push_back(context_.size(select(1 - has(axis), gather(sizes_value(shape), axis - listed_before(axis)), 1)));
    }
  }
  return result;
}

Shape Axes::around(const Shape& shape) const {
  if (count_ != 1) fail("expected one axis, found {}", count_);
  if (are_fixed())
    return {product(axes_of(shape, 0, fixed_[0])), shape[fixed_[0]], product(axes_of(shape, fixed_[0] + 1))};
  const Value positions = iota(std::ssize(shape));
  Shape result;
  for (const Value& is_part : {less(positions, list_), equal(positions, list_), less(list_, positions)})
    result.push_back(context_.size(reduce(select(is_part, sizes_value(shape), 1), "product", {0})));
  return result;
}

}  // namespace cntk::onnx
