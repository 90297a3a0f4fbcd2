// Operations that move the elements of a sample.
#include <algorithm>
#include <array>
#include <numeric>

#include "base/error.h"
#include "formats/cntk/translation.h"
#include "ops/elementwise.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

using Axes = Variable::Axes;

/// An attribute that holds one number, or has a "Vec" form that holds several.
Ints one_or_many(const Attributes& attributes, const std::string& name) {
  return attributes.has(name + "Vec") ? attributes.ints(name + "Vec")
         : attributes.has(name)       ? Ints{attributes.integer(name)}
                                      : Ints{};
}

Variable reshape_sample(const TranslateContext& context) {
  const Shape old = context[0].sample();
  const int64_t rank = context[0].rank();
  const auto boundary = [&](std::string_view name, int64_t absent) {
    const int64_t axis = context.attributes().integer_or(name, absent);
    return rank - std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t last = boundary("beginAxis", 0);
  const int64_t first = std::min(last, boundary("endAxis", rank));

  Ints sizes = context.attributes().ints("newShape");
  std::ranges::reverse(sizes);
  Shape replacement;
  for (const int64_t size : sizes) replacement.emplace_back(std::max<int64_t>(size, 1));
  if (const auto open = std::ranges::find_if(sizes, [](int64_t size) { return size <= 0; }); open != sizes.end()) {
    replacement[open - sizes.begin()] = floor_div(product(axes_of(old, first, last)), product(replacement));
  }
  return context[0].with_sample(axes_of(old, 0, first) + replacement + axes_of(old, last));
}

Variable squeeze_sample(const TranslateContext& context) {
  const Variable& x = context[0];
  const Ints axes = one_or_many(context.attributes(), "axis");
  const bool all = axes.empty() || axes[0] >= special_axis::kAllStatic;
  Shape kept;
  for (int position = x.lead(); position < x.value.rank(); ++position) {
    const bool dropped = all ? x.value.dim(position) == 1
                             : std::ranges::any_of(axes, [&](int64_t axis) { return x.position(axis) == position; });
    if (!dropped) kept.push_back(x.value.dim(position));
  }
  return x.with_sample(kept);
}

Variable transpose_axes(const TranslateContext& context) {
  const Attributes& attributes = context.attributes();
  const bool permutes = attributes.has("axisVec");
  const Ints axes =
      permutes ? attributes.ints("axisVec") : Ints{attributes.integer("axis1"), attributes.integer("axis2")};
  const Variable x = context[0].with_rank_at_least(permutes ? std::ssize(axes) : std::ranges::max(axes) + 1);
  Ints order(x.value.rank());
  std::iota(order.begin(), order.end(), 0);
  if (permutes) {
    for (int64_t i = 0; i < std::ssize(axes); ++i) order[x.position(i)] = x.position(axes[i]);
  } else {
    std::swap(order[x.position(axes[0])], order[x.position(axes[1])]);
  }
  return x.with(transpose(x.value, order));
}

Variable slice_sample(const TranslateContext& context) {
  const Ints axes = one_or_many(context.attributes(), "axis");
  const Ints begins = one_or_many(context.attributes(), "beginIndex");
  const Ints ends = one_or_many(context.attributes(), "endIndex");
  Ints strides = one_or_many(context.attributes(), "sliceStrides");
  strides.resize(axes.size(), 1);
  if (begins.size() != axes.size() || ends.size() != axes.size()) fail("each axis needs a beginning and an end");

  Variable x = context[0].with_rank_at_least(1);  // In V1, a criterion has the shape [1].
  for (size_t i = 0; i < axes.size(); ++i) {
    if (strides[i] == 0) fail("a stride can't be 0");
    const int position = x.position(axes[i]);
    const Dim begin = begins[i] < 0 ? x.value.dim(position) + begins[i] : begins[i];
    const Dim end = ends[i] <= 0 ? x.value.dim(position) + ends[i] : ends[i];
    const Dim count = floor_div(end - begin + std::abs(strides[i]) - 1, std::abs(strides[i]));
    x.value = slice(x.value, position, strides[i] > 0 ? begin : end - 1, count, strides[i]);
  }
  return x;
}

/// The parts broadcast along every axis but the one on which they are joined.
Variable splice(const TranslateContext& context) {
  int64_t rank = context[0].rank();
  for (const Variable& part : context.operands) rank = std::max<int64_t>(rank, part.rank());
  const int64_t given = context.attributes().integer("axis");
  const int64_t axis = given == special_axis::kEnd ? rank : given;
  const Variable& leader = leader_of(context.operands);

  Values parts;
  Shape common;
  int position = 0;
  for (const Variable& operand : context.operands) {
    const Variable part = operand.with_rank_at_least(std::max(rank, axis + 1)).on_axes_of(leader);
    position = part.position(axis);
    Shape shape = part.value.shape();
    shape[position] = 1;
    common = broadcast_shapes(common, shape);
    parts.push_back(part.value);
  }
  for (Value& part : parts) part = expand(part, common);
  return leader.with(concat(parts, position));
}

Variable row_repeat(const TranslateContext& context) {
  const Variable x = context[0].with_rank_at_least(1);
  const Dim repeats = context.attributes().integer("repeats");
  Shape shape = x.sample();
  shape[0] = shape[0] * repeats;
  return x.with(expand(x.with_sample({1, product(x.sample())}).value, {repeats, 1})).with_sample(shape);
}

Variable pad_sample(const TranslateContext& context) {
  constexpr std::array kModes{"constant", "reflect", "symmetric"};
  const Ints& head = context.attributes().ints("paddingHead");
  const Ints& foot = context.attributes().ints("paddingFoot");
  const int64_t mode = context.attributes().integer("paddingMode");
  if (head.size() != foot.size() || mode < 0 || mode >= std::ssize(kModes)) fail("the padding is damaged");
  Variable x = context[0];
  for (int64_t axis = 0; axis < std::ssize(head); ++axis) {
    x.value = pad(x.value, x.position(axis), head[axis], foot[axis], kModes[mode],
                  context.attributes().real("paddingConstantValue"));
  }
  return x;
}

Variable one_hot_sample(const TranslateContext& context) {
  const Value& x = context[0].value;
  const Variable result =
      context[0].with(one_hot(cast(x, DType::i64), context.attributes().integer("numClass"), x.dtype()));
  return result.with(move_axis(result.value, -1, result.position(context.attributes().integer("onehotAxis"))));
}

Variable gather_rows(const TranslateContext& context) {
  const Variable& table = context[1];
  if (table.axes == Axes::none)
    return context[0].with(gather(table.value, checked_index(context[0].value, table.value.dim(0), false)));
  // Each sample has a table of its own.
  const Variable& leader = leader_of(context.operands);
  const Value tables = table.on_axes_of(leader).value;
  const Value indices = checked_index(context[0].on_axes_of(leader).value, tables.dim(1), false);
  const Value starts =
      reshape(iota(tables.dim(0)) * size_value(tables.dim(1)), Shape{tables.dim(0)} + Shape(context[0].rank(), 1));
  return leader.with(
      gather(reshape(tables, Shape{tables.dim(0) * tables.dim(1)} + axes_of(tables.shape(), 2)), indices + starts));
}

Variable to_batch(const TranslateContext& context) {
  if (context[0].axes != Axes::none || context[0].rank() == 0)
    fail("the operand must have a static axis, and no dynamic one");
  context.translator.mixes_sequences = true;
  return {context[0].value, Axes::batch};
}

Variable unpack_batch(const TranslateContext& context) {
  if (context[0].axes != Axes::batch) fail("the operand must have a batch axis, and no sequence axis");
  context.translator.mixes_sequences = true;
  return {context[0].value};
}

constexpr auto kTranslations = std::to_array<Translation>({
    {"Gather", gather_rows},
    {"OneHot", one_hot_sample},
    {"Pad", pad_sample},
    {"Reshape", reshape_sample},
    {"RowRepeat", row_repeat},
    {"Slice", slice_sample},
    {"Splice", splice},
    {"Squeeze", squeeze_sample},
    {"ToBatch", to_batch},
    {"TransposeAxes", transpose_axes},
    {"UnpackBatch", unpack_batch},
});

}  // namespace

std::span<const Translation> shape_translations() { return kTranslations; }

}  // namespace cntk
