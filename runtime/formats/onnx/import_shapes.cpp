// Operations that make, reshape, cut and join tensors.
#include <algorithm>
#include <array>
#include <climits>

#include "formats/onnx/assumptions.h"
#include "formats/onnx/axes.h"
#include "formats/onnx/element_types.h"
#include "formats/onnx/known_values.h"
#include "ops/checks.h"

namespace cntk::onnx {
namespace {

Value required(const ImportContext& context, size_t position, std::string_view attribute) {
  const Value value = context.operand_or(position, attribute);
  return value ? value : context[position];
}

int64_t count_of(const Value& list) { return product(list.shape()).constant(); }

Values constant_value(const ImportContext& context) {
  for (const char* name : {"value", "sparse_value", "value_float", "value_floats", "value_int", "value_ints"}) {
    context.result_element_type = static_cast<int32_t>(context.integer(format("{}.type", name), 0));
    if (const Value value = context.operand_or(0, name)) return {value};
  }
  fail("the attribute 'value' is missing");
}

Values constant_of_shape(const ImportContext& context) {
  context.result_element_type = static_cast<int32_t>(context.integer("value.type", element_type_of(DType::f32)));
  const Value value = context.has("value") ? constant(context.attributes.tensor("value")) : scalar(DType::f32, 0);
  return {expand(reshape(value, {}), context.sizes(context[0]))};
}

/// ConstantFill and ConstantLike, which came before ConstantOfShape.
Values filled(const ImportContext& context) {
  const bool is_like = context.operation == "ConstantLike" && context.given(0);
  const DType type = context.result_type("dtype", is_like ? context.element_type(0) : element_type_of(DType::f32));
  const Shape shape = !context.given(0)                ? to_shape(context.ints("shape"))
                      : context.flag("input_as_shape") ? context.sizes(context[0])
                                                       : context[0].shape();
  return {expand(scalar(type, context.real("value", 0)), shape + to_shape(context.ints("extra_shape")))};
}

Values eye_like(const ImportContext& context) {
  expect_rank(context[0].type(), 2, "the input");
  const Value rows = unsqueeze(iota(context[0].dim(0)), 1) + size_value(context.integer("k", 0));
  return {cast(equal(rows, iota(context[0].dim(1))), context.result_type("dtype", context.element_type(0)))};
}

Values range(const ImportContext& context) {
  const Value start = reshape(context[0], {});
  const Value step = reshape(context[2], {});
  const Value steps = cast(reshape(context[1], {}) - start, DType::f64) / cast(step, DType::f64);
  return {cast(iota(context.size(maximum(call(Fn::ceil, {steps}), 0))), start.dtype()) * step + start};
}

Values shape_of(const ImportContext& context) {
  const int64_t rank = context[0].rank();
  const auto bound = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  const int64_t end = bound(context.integer("end", rank));
  return {sizes_value(axes_of(context[0].shape(), std::min(bound(context.integer("start", 0)), end), end))};
}

bool stands_for_own(const Dim& size, const Value& x, int axis) {
  Assumptions& assumptions = Assumptions::current();
  if (size.is_constant()) return size == 0;
  // Without the guard, an empty tensor is all that could get another shape.
  if (axis >= x.rank() || size == x.dim(axis) || assumptions.avoids_guards()) return false;
  return assumptions.is_zero(size, false, format("the size {} is 0", size.to_string()));
}

/// A size of 0 stands for the operand's, and one of -1 for what is left. One that is computed from others is never -1.
Values reshape_to(const ImportContext& context) {
  const Value& x = context[0];
  const Value wanted = as_index(context.listed(required(context, 1, "shape")));
  Values sizes;
  Value others = size_value(1);
  for (int axis = 0; axis < count_of(wanted); ++axis) {
    const std::optional<Dim> known = context.known().integer(wanted, axis);
    Value size = known ? size_value(*known) : element(wanted, axis);
    if (!context.flag("allowzero") && (known ? stands_for_own(*known, x, axis) : axis < x.rank()))
      size = known ? size_value(x.dim(axis)) : select(equal(size, 0), size_value(x.dim(axis)), size);
    if (known != -1) others = others * (known ? size : call(Fn::abs, {size}));
    sizes.push_back(size);
  }
  const Dim count = product(x.shape());
  Shape shape;
  for (const Value& size : sizes) {
    const std::optional<Dim> known = context.known().integer(size);
    const std::optional<Dim> divisor = context.known().integer(others);
    if (known && (known != -1 || divisor)) {
      shape.push_back(known == -1 ? floor_div(count, divisor.value_or(1)) : *known);
    } else {
      shape.push_back(context.size(select(equal(size, -1), size_value(count) / others, size)));
    }
  }
  return {reshape(x, shape)};
}

Values flatten(const ImportContext& context) {
  const Shape& shape = context[0].shape();
  const int axis = context.integer("axis", 1) == context[0].rank() ? context[0].rank() : context.axis(1);
  return {reshape(context[0], {product(axes_of(shape, 0, axis)), product(axes_of(shape, axis))})};
}

Values squeeze_axes(const ImportContext& context) {
  const Axes axes(context, context.operand_or(1, "axes"), context[0].rank());
  Shape shape = axes.removed_from(context[0].shape());
  const auto is_one = [](const Dim& size) {
    return Assumptions::current().is_zero(size - 1, false, format("the size {} is 1", size.to_string()));
  };
  if (axes.count() == 0) std::erase_if(shape, is_one);
  return {reshape(context[0], shape)};
}

Values unsqueeze_axes(const ImportContext& context) {
  const Value list = context.listed(required(context, 1, "axes"));
  const Axes axes(context, list, context[0].rank() + static_cast<int>(std::min<int64_t>(count_of(list), INT16_MAX)));
  return {reshape(context[0], axes.inserted_into(context[0].shape()))};
}

Values transpose_axes(const ImportContext& context) {
  Ints reversed = axes_from(0, context[0].rank());
  std::ranges::reverse(reversed);
  return {transpose(context[0], context.ints("perm", reversed))};
}

Values tile(const ImportContext& context) {
  const Value& x = context[0];
  const Shape repeats = context.sizes(context[1]);
  if (std::ssize(repeats) != x.rank()) fail("expected {} numbers of repeats, found {}", x.rank(), repeats.size());
  Shape apart, spread, shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] != 1 && x.dim(axis) != 1) {
      apart.emplace_back(1);
      spread.push_back(repeats[axis]);
    }
    apart.push_back(x.dim(axis));
    spread.push_back(x.dim(axis) == 1 ? repeats[axis] : x.dim(axis));
    shape.push_back(x.dim(axis) * repeats[axis]);
  }
  return {reshape(expand(reshape(x, apart), spread), shape)};
}

Values join(const ImportContext& context) {
  Values parts;
  for (size_t i = 0; i < context.inputs.size(); ++i) {
    // PyTorch lets an empty vector be joined to anything.
    if (context[i].shape() != Shape{0}) parts.push_back(context[i]);
  }
  return {parts.empty() ? context[0] : concat(parts, static_cast<int>(context.integer("axis", 1)))};
}

Values split(const ImportContext& context) {
  const Value& x = context[0];
  const int axis = context.axis(0);
  const auto count = static_cast<int64_t>(context.output_count());
  const Value listed = context.operand_or(1, "split");
  const Shape sizes = listed ? context.sizes(listed) : Shape{};
  if (!sizes.empty() && std::ssize(sizes) != count) fail("there are {} sizes for {} outputs", sizes.size(), count);
  // Only from opset 18 may the last part be smaller.
  const Dim equal_size = floor_div(x.dim(axis) + (context.has("num_outputs") ? count - 1 : 0), count);
  Values parts;
  Dim start = 0;
  for (int64_t i = 0; i < count; ++i) {
    const Dim size = !sizes.empty()                                 ? sizes[i]
                     : i + 1 < count || !context.has("num_outputs") ? equal_size
                                                                    : x.dim(axis) - start;
    parts.push_back(slice(x, axis, start, size));
    start = start + size;
  }
  if (!may_equal(start, x.dim(axis)))
    fail("parts of {} in all do not make up {}", start.to_string(), x.dim(axis).to_string());
  return parts;
}

/// Whether an index is negative only when the axis is empty, as its size less 1 is.
bool is_negative_only_if_empty(const KnownValues& known, const Dim& index, const Dim& extent) {
  return extent.is_symbol() && known.is_natural(index.substitute(extent.to_string(), extent + 1));
}

Value slice_in_symbols(const KnownValues& known, const Value& x, int axis, const Dim& first, const Dim& last,
                       int64_t step) {
  if (step == 0) fail("a step can't be 0");
  step = std::clamp<int64_t>(step, -INT_MAX, INT_MAX);
  const Dim& extent = x.dim(axis);
  Dim highest = step > 0 ? extent : extent - 1;
  const auto place = [&](const Dim& index, const Dim& lowest) {
    if (index.is_constant() && index.constant() >= INT_MAX) return highest;
    if (index.is_constant() && index.constant() <= -INT_MAX) return known.smaller(lowest, highest);
    const Dim from_end = is_negative_only_if_empty(known, index, extent) ? 0 : known.is_less(index, 0);
    return known.smaller(known.larger(index + extent * from_end, lowest), highest);
  };
  const Dim start = place(first, 0);
  const Dim end = place(last, step > 0 ? 0 : -1);
  const Dim distance = start == 0 && step > 0 ? end : known.larger(step > 0 ? end - start : start - end, 0);
  return slice(x, axis, start, floor_div(distance + std::abs(step) - 1, std::abs(step)), step);
}

Value slice_by_data(const ImportContext& context, const Value& x, int axis, const Value& first, const Value& last,
                    const Value& given_step) {
  const Value extent = size_value(x.dim(axis));
  const Value step = clamp(given_step, -INT_MAX, INT_MAX);
  const Value backwards = less(step, 0);
  const auto place = [&](const Value& index, const Value& lowest) {
    return clamp(index + extent * less(index, 0), lowest, extent - backwards);
  };
  const Value start = place(first, size_value(0));
  const Value distance = (place(last, -backwards) - start) * call(Fn::sign, {step});
  const Dim count = context.size((maximum(distance, 0) + call(Fn::abs, {step}) - 1) / call(Fn::abs, {step}));
  if (context.known().integer(step) == 1) return slice(x, axis, context.size(start), count);
  return gather(x, iota(count) * step + start, axis);
}

Values slice_ranges(const ImportContext& context) {
  Values lists{required(context, 1, "starts"), required(context, 2, "ends"), context.operand_or(3, "axes"),
               context.given(4) ? context[4] : Value{}};
  const auto fixed = std::ranges::find_if(lists, [](const Value& list) { return list && is_static(list.shape()); });
  const int64_t count = count_of(fixed != lists.end() ? *fixed : context.listed(lists[0]));
  for (Value& list : lists) {
    if (list && !may_equal(product(list.shape()), count)) fail("the starts, ends, axes and steps differ in number");
    if (list) list = reshape(as_index(list), {count});
  }
  const Value& starts = lists[0];
  const Value& ends = lists[1];
  const Value steps = lists[3] ? lists[3] : expand(size_value(1), {count});
  Value x = context[0];
  const Axes axes(context, lists[2], x.rank(), static_cast<int>(std::min<int64_t>(count, INT_MAX)));
  KnownValues& known = context.known();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (known.integer(axes.has(axis)) == 0) continue;
    const Value first = axes.pick(starts, axis, size_value(0));
    const Value last = axes.pick(ends, axis, size_value(x.dim(axis)));
    const Value step = axes.pick(steps, axis, size_value(1));
    const std::optional<Dim> start = known.integer(first);
    const std::optional<Dim> end = known.integer(last);
    const Tensor* fixed_step = context.fixed(step);
    x = start && end && fixed_step != nullptr ? slice_in_symbols(known, x, axis, *start, *end, fixed_step->to_ints()[0])
                                              : slice_by_data(context, x, axis, first, last, step);
  }
  return {x};
}

/// Negative amounts crop, before anything is added.
Value padded(const ImportContext& context, const Value& x, int axis, const Value& before, const Value& after,
             const std::string& mode, const Value& fill) {
  const Dim count = context.size(size_value(x.dim(axis)) + before + after);
  const std::optional<Dim> front = context.known().integer(before);
  const std::optional<Dim> back = context.known().integer(after);
  if (front == 0 && back == 0) return x;
  if (front && back && is_static(Shape{*front, *back})) {
    const int64_t cut_front = max(0 - *front, 0).constant();
    const int64_t cut_back = max(0 - *back, 0).constant();
    const int64_t added_front = front->constant() + cut_front;
    const int64_t added_back = back->constant() + cut_back;
    const Dim kept = x.dim(axis) - cut_front - cut_back;
    // A crop may reach into the padding at the other end.
    const bool crops_within = added_front + added_back == 0 || context.known().is_natural(kept);
    const Tensor* number = context.fixed(fill);
    if (crops_within && mode != "wrap" && number != nullptr &&
        (is_real(x.dtype()) || std::abs(number->at(0)) < INT_MAX))
      return pad(slice(x, axis, cut_front, kept), axis, added_front, added_back, mode, number->at(0));
  }
  const Value sources = iota(count) - before;
  if (mode != "constant") {
    const Value cut = maximum(-before, 0);
    const Dim kept = context.size(size_value(x.dim(axis)) - cut - maximum(-after, 0));
    return gather(x, folded_index(sources - cut, kept, mode) + cut, axis);
  }
  if (const Tensor* number = context.fixed(fill); number != nullptr && is_real(x.dtype()))
    return gather(x, sources, axis, number->at(0));
  const Value is_inside = equal(sources, folded_index(sources, x.dim(axis), "edge"));
  return select(along(is_inside, axis, x.rank()), gather(x, sources, axis), fill);
}

Values pad_axes(const ImportContext& context) {
  Value x = context[0];
  const Value amounts = as_index(context.listed(required(context, 1, context.has("paddings") ? "paddings" : "pads")));
  const Axes axes(context, context.given(3) ? context[3] : Value{}, x.rank(), x.rank());
  if (count_of(amounts) != 2 * int64_t{axes.count()})
    fail("expected {} amounts of padding, found {}", 2 * axes.count(), count_of(amounts));
  const std::string mode = context.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const bool has_fill = context.given(2) && product(context[2].shape()) != 0;
  const Value fill = has_fill ? reshape(context[2], {}) : number(x, context.real("value", 0));
  const Value none = size_value(0);
  for (int axis = 0; axis < x.rank(); ++axis)
    x = padded(context, x, axis, axes.pick(amounts, axis, none), axes.pick(amounts, axis, none, axes.count()), mode,
               fill);
  return {x};
}

Values center_crop_pad(const ImportContext& context) {
  Value x = context[0];
  const Axes axes(context, context.operand_or(2, "axes"), x.rank(), x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Value extent = size_value(x.dim(axis));
    const Value growth = axes.pick(as_index(context[1]), axis, extent) - extent;
    x = padded(context, x, axis, growth / 2, growth - growth / 2, "constant", number(x, 0));
  }
  return {x};
}

/// The border is left, top, right and bottom. With a "scale", that gives the height and width instead.
Values crop(const ImportContext& context) {
  const Value& x = context[0];
  const Ints border = context.ints("border");
  const Ints size = context.ints("scale");
  if (border.size() != 4 || (!size.empty() && size.size() != 2)) fail("expected 4 borders, and perhaps 2 sizes");
  const Value rows = slice(x, 2, border[1], size.empty() ? x.dim(2) - border[1] - border[3] : size[0]);
  return {slice(rows, 3, border[0], size.empty() ? x.dim(3) - border[0] - border[2] : size[1])};
}

Values depth_to_space(const ImportContext& context) {
  const Value& x = context[0];
  const Dim block = context.attributes.integer("blocksize");
  const Dim channels = floor_div(x.dim(1), block * block);
  const Value blocks =
      context.choice("mode", {"DCR", "CRD"}) == "DCR"
          ? transpose(reshape(x, {x.dim(0), block, block, channels, x.dim(2), x.dim(3)}), {0, 3, 4, 1, 5, 2})
          : transpose(reshape(x, {x.dim(0), channels, block, block, x.dim(2), x.dim(3)}), {0, 1, 4, 2, 5, 3});
  return {reshape(blocks, {x.dim(0), channels, x.dim(2) * block, x.dim(3) * block})};
}

Values space_to_depth(const ImportContext& context) {
  const Value& x = context[0];
  const Dim block = context.attributes.integer("blocksize");
  const Dim height = floor_div(x.dim(2), block);
  const Dim width = floor_div(x.dim(3), block);
  const Value blocks =
      transpose(reshape(x, {x.dim(0), x.dim(1), height, block, width, block}),
                context.choice("mode", {"DCR", "CRD"}) == "DCR" ? Ints{0, 3, 5, 1, 2, 4} : Ints{0, 1, 3, 5, 2, 4});
  return {reshape(blocks, {x.dim(0), x.dim(1) * block * block, height, width})};
}

constexpr auto kImports = std::to_array<Import>({
    {"CenterCropPad", center_crop_pad, "axes"},
    {"Concat", join, "axis"},
    {"Constant", constant_value, "value sparse_value value_float value_floats value_int value_ints"},
    {"ConstantFill", filled, "dtype extra_shape input_as_shape shape value"},
    {"ConstantLike", filled, "dtype shape value"},
    {"ConstantOfShape", constant_of_shape, "value"},
    {"Crop", crop, "border scale"},
    {"DepthToSpace", depth_to_space, "blocksize mode"},
    {"DynamicSlice", slice_ranges},
    {"Expand", [](const ImportContext& s) { return Values{expand(s[0], joint_shape(s.sizes(s[1]), s[0].shape()))}; }},
    {"EyeLike", eye_like, "dtype k"},
    {"Flatten", flatten, "axis"},
    {"Pad", pad_axes, "mode paddings pads value"},
    {"Range", range, "stash_type"},
    {"Reshape", reshape_to, "allowzero shape"},
    {"Shape", shape_of, "start end"},
    {"Size", [](const ImportContext& s) { return Values{size_value(product(s[0].shape()))}; }},
    {"Slice", slice_ranges, "starts ends axes"},
    {"SpaceToDepth", space_to_depth, "blocksize mode"},
    {"Split", split, "axis num_outputs split"},
    {"Squeeze", squeeze_axes, "axes"},
    {"Tile", tile},
    {"Transpose", transpose_axes, "perm"},
    {"Unsqueeze", unsqueeze_axes, "axes"},
});

}  // namespace

std::span<const Import> shape_imports() { return kImports; }

}  // namespace cntk::onnx
