#include "formats/onnx/tensor_lists.h"

#include <algorithm>

#include "base/budget.h"
#include "formats/onnx/import.h"
#include "ops/indexing.h"
#include "ops/reductions.h"

namespace cntk::onnx {
namespace {

constexpr int64_t kVaries = ItemType::kVaries;

const Operation kList{.name = "List",
                      .summary = "One of ONNX's sequences",
                      .attributes = "item nothing",
                      .infer = [](const Attributes&, const Types&) { return Types(1); }};

const Node& expect_list(const Value& value) {
  if (!is_list(value)) fail("an operand is a tensor, but should be a sequence");
  return *value.node;
}

Value total(const Value& vector) { return reshape(reduce(vector, "sum", {0}), {}); }

/// The size of each item along an axis.
Value extents_along(const PackedList& list, int axis) {
  const Shape& shape = list.type.shape;
  if (shape[axis] != kVaries) return expand(size_value(shape[axis]), {list.count()});
  return item(list.extents, 1, std::count(shape.begin(), shape.begin() + axis, kVaries));
}

/// The items' shape, with `size_of(extents)` for each axis that varies.
template <class SizeOf>
Shape shape_with(const ImportContext& context, const PackedList& list, const SizeOf& size_of) {
  Shape shape = list.type.shape;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == kVaries) shape[axis] = context.size(size_of(extents_along(list, axis), axis));
  }
  return shape;
}

/// If the items are not all that large, there are too few elements for the shape.
Value largest(const Value& extents) { return maximum(reduce(extents, "max", {0}), 0); }

Dim elements_before(const ImportContext& context, const PackedList& list, const Value& position) {
  if (list.extents.dim(1) == 0) return context.size(position) * product(list.type.shape);
  Value counts = less(iota(list.count()), position);
  for (int axis = 0; axis < std::ssize(list.type.shape); ++axis) counts = counts * extents_along(list, axis);
  return context.size(total(counts));
}

/// Items [outer, length, inner] lie end to end, in runs of `inner` elements. This gives the run that belongs at each
/// place [outer, sum] of the tensor that joins them.
Value runs_of_parts(const Value& lengths, const Dim& outer, const Dim& sum) {
  const Value starts = accumulate(lengths, "sum", 0, true, false);
  const Value marks = scatter(expand(size_value(0), {sum + 1}), starts, expand(size_value(1), starts.shape()), "sum");
  const Value owners = slice(accumulate(marks, "sum", 0, false, false), 0, 0, sum) - 1;
  return gather(starts, owners) * size_value(outer - 1) + iota(sum) +
         unsqueeze(iota(outer), 1) * gather(lengths, owners);
}

}  // namespace

std::optional<ItemType> ItemType::of(const Value& list) {
  if (is_packed(list)) return ItemType{list.operand(0).dtype(), list.attributes().shape("item")};
  std::optional<ItemType> type;
  for (const Value& each : list.node->inputs()) {
    if (!type) type = {each.dtype(), each.shape()};
    type->include({each.dtype(), each.shape()});
  }
  return type;
}

void ItemType::include(const ItemType& other) {
  if (dtype != other.dtype || shape.size() != other.shape.size())
    refuse("a sequence of open length whose items differ in type or rank is not supported");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != other.shape[axis]) shape[axis] = kVaries;
  }
}

PackedList PackedList::of(const Value& list, const ItemType& type) {
  Values parts;
  Values columns;
  if (is_packed(list)) {
    PackedList packed = of(list);
    if (packed.type == type) return packed;
    parts.push_back(packed.values);
    for (int axis = 0; axis < std::ssize(type.shape); ++axis) {
      if (type.shape[axis] == kVaries) columns.push_back(extents_along(packed, axis));
    }
  } else {
    for (const Value& each : list.node->inputs()) parts.push_back(flatten_from(each, 0));
    for (int axis = 0; axis < std::ssize(type.shape); ++axis) {
      Shape sizes;
      for (const Value& each : list.node->inputs()) sizes.push_back(each.dim(axis));
      if (type.shape[axis] == kVaries) columns.push_back(sizes_value(sizes));
    }
  }
  return {type, parts.empty() ? zeros(type.dtype, {0}) : concat(parts, 0),
          columns.empty() ? expand(size_value(0), {length_of(list), 0}) : stack(columns, 1)};
}

PackedList PackedList::of(const Value& list) {
  const std::optional<ItemType> type = ItemType::of(list);
  if (!type) fail("the sequence is empty");
  return is_packed(list) ? PackedList{*type, list.operand(0), list.operand(1)} : of(list, *type);
}

PackedList PackedList::of_rows(const Value& rows) {
  return {{rows.dtype(), axes_of(rows.shape(), 1)}, flatten_from(rows, 0), expand(size_value(0), {rows.dim(0), 0})};
}

PackedList PackedList::of_parts(const ImportContext& context, const Value& x, int axis, const Value& lengths) {
  const Dim outer = product(axes_of(x.shape(), 0, axis));
  const Dim sum = context.size(total(lengths));
  Value runs = reshape(x, {outer * sum, product(axes_of(x.shape(), axis + 1))});
  if (outer != 1) runs = scatter(runs, flatten_from(runs_of_parts(lengths, outer, sum), 0), runs, "replace");
  return {{x.dtype(), with_axis(x.shape(), axis, kVaries)}, flatten_from(runs, 0), unsqueeze(lengths, 1)};
}

Value PackedList::list() const { return apply(kList, {values, extents}, {{"item", type.shape}}); }

Value PackedList::at(const ImportContext& context, const Value& position) const {
  if (extents.dim(1) == 0) return gather(stacked(context), position);
  const Shape shape = shape_with(context, *this, [&](const Value& sizes, int) { return gather(sizes, position); });
  return reshape(slice(values, 0, elements_before(context, *this, position), product(shape)), shape);
}

PackedList PackedList::spliced(const ImportContext& context, const Value& position, int64_t removed,
                               const PackedList& added) const {
  const auto splice = [](const Value& x, const Dim& begin, const Dim& end, const Value& middle) {
    Values parts{slice(x, 0, 0, begin), middle};
    if (end != x.dim(0)) parts.push_back(slice(x, 0, end, x.dim(0) - end));
    return concat(parts, 0);
  };
  const Dim first = context.size(position);
  const auto offset = [&](int64_t later) {
    return first + later == count() ? values.dim(0) : elements_before(context, *this, size_value(first + later));
  };
  const Dim begin = offset(0);
  return {type, splice(values, begin, removed == 0 ? begin : offset(removed), added.values),
          splice(extents, first, first + removed, added.extents)};
}

Value PackedList::stacked(const ImportContext& context) const {
  return reshape(values,
                 Shape{count()} + shape_with(context, *this, [](const Value& sizes, int) { return largest(sizes); }));
}

Value PackedList::joined(const ImportContext& context, int axis) const {
  if (type.shape[axis] != kVaries) {
    const Value rows = stacked(context);
    return reshape(move_axis(rows, 0, axis), with_axis(axes_of(rows.shape(), 1), axis, count() * type.shape[axis]));
  }
  const Shape shape = shape_with(
      context, *this, [&](const Value& sizes, int of) { return of == axis ? total(sizes) : largest(sizes); });
  const Dim outer = product(axes_of(shape, 0, axis));
  const Value runs = reshape(values, {outer * shape[axis], product(axes_of(shape, axis + 1))});
  return reshape(outer == 1 ? runs : gather(runs, runs_of_parts(extents_along(*this, axis), outer, shape[axis])),
                 shape);
}

Value list_of(Values items) { return apply(kList, std::move(items)); }
Value nothing() { return apply(kList, {}, {{"nothing", 1}}); }

bool is_list(const Value& value) { return value && value.is(kList); }
bool is_packed(const Value& list) { return expect_list(list).attributes().has("item"); }
bool is_nothing(const Value& value) { return is_list(value) && value.attributes().flag("nothing"); }

bool takes_lists(std::string_view operation) {
  return operation.starts_with("Sequence") || operation.starts_with("Optional") || operation == "ConcatFromSequence" ||
         operation == "Identity" || operation == "Loop";
}

Values items_of(const ImportContext& context, const Value& list) {
  if (!is_packed(list)) return list.node->inputs();
  const PackedList packed = PackedList::of(list);
  Budget::spend(Resource::nodes, packed.count().constant());
  Values items;
  for (int64_t i = 0; i < packed.count().constant(); ++i) items.push_back(packed.at(context, size_value(i)));
  return items;
}

Dim length_of(const Value& list) { return is_packed(list) ? list.operand(1).dim(0) : std::ssize(list.node->inputs()); }

Value map_items(const Value& list, const std::function<Value(const Value&)>& replace) {
  Values items;
  for (const Value& each : expect_list(list).inputs()) items.push_back(replace(each));
  return apply(kList, std::move(items), list.attributes());
}

}  // namespace cntk::onnx
