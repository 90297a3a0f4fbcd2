// Operations that move elements.
#include <algorithm>
#include <array>
#include <climits>

#include "base/error.h"
#include "formats/onnx/import.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/leaves.h"
#include "ops/movement.h"
#include "ops/sequences.h"

namespace cntk::onnx {
namespace {

int axis_of(const Site& site, int64_t absent) { return normalized_axis(site.integer("axis", absent), site[0].rank()); }

Values constant_value(const Site& site) {
  if (site.has("value_int")) return {constant(Tensor::of({site.integer("value_int", 0)}).reshaped({}))};
  if (site.has("value_ints")) return {constant(Tensor::of(site.ints("value_ints")))};
  if (site.has("value_float")) return {scalar(DType::f32, site.real("value_float", 0))};
  const char* name = site.has("value_floats") ? "value_floats" : "value";
  const Tensor& value = site.reading(name).tensor(name);
  return {constant(value.dtype() == DType::f64 && site.narrows_doubles ? value.converted(DType::f32) : value)};
}

Values reshape_to(const Site& site) {
  const Shape sizes = site.given(1) ? site.sizes(1) : to_shape(site.ints("shape"));
  const bool zero_copies = site.integer("allowzero", 0) == 0;
  Shape shape;
  for (const Dim& size : sizes)
    shape.push_back(size == 0 && zero_copies ? site[0].dim(static_cast<int>(shape.size())) : size == -1 ? 1 : size);
  if (const auto open = std::ranges::find(sizes, -1); open != sizes.end()) {
    shape[open - sizes.begin()] = floor_div(product(site[0].shape()), product(shape));
  }
  return {reshape(site[0], shape)};
}

Values flatten(const Site& site) {
  const Shape& shape = site[0].shape();
  const int64_t given = site.integer("axis", 1);
  const int axis = given == site[0].rank() ? site[0].rank() : normalized_axis(given, shape.size());
  return {reshape(site[0], {product(axes_of(shape, 0, axis)), product(axes_of(shape, axis))})};
}

Ints sorted_axes(const Site& site, size_t added_per_axis) {
  Ints axes = site.ints_or_operand("axes", 1);
  for (int64_t& axis : axes) axis = normalized_axis(axis, site[0].rank() + axes.size() * added_per_axis);
  std::ranges::sort(axes);
  return axes;
}

Values squeeze_axes(const Site& site) {
  const Ints axes = sorted_axes(site, 0);
  Value x = site[0];
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (axes.empty() ? x.dim(axis) == 1 : std::ranges::binary_search(axes, axis)) x = squeeze(x, axis);
  }
  return {x};
}

Values unsqueeze_axes(const Site& site) {
  Value x = site[0];
  for (const int64_t axis : sorted_axes(site, 1)) x = unsqueeze(x, static_cast<int>(axis));
  return {x};
}

Values transpose_axes(const Site& site) {
  Ints reversed;
  for (int axis = site[0].rank(); axis-- > 0;) reversed.push_back(axis);
  return {transpose(site[0], site.ints("perm", reversed))};
}

Values slice_ranges(const Site& site) {
  const Shape starts = site.given(1) ? site.sizes(1) : to_shape(site.ints("starts"));
  const Shape ends = site.given(2) ? site.sizes(2) : to_shape(site.ints("ends"));
  const Ints axes = site.ints_or_operand("axes", 3);
  const Ints steps = site.given(4) ? site.fixed(4).to_ints() : Ints(starts.size(), 1);
  if (ends.size() != starts.size() || steps.size() != starts.size() ||
      (!axes.empty() && axes.size() != starts.size())) {
    fail("the starts, ends, axes and steps differ in number");
  }
  Value x = site[0];
  for (int i = 0; i < std::ssize(starts); ++i) {
    const int axis = normalized_axis(axes.empty() ? i : axes[i], x.rank());
    const int64_t step = std::clamp<int64_t>(steps[i], -INT_MAX, INT_MAX);
    if (step == 0) fail("a step can't be 0");
    const Dim extent = x.dim(axis);
    const auto place = [&](const Dim& given, const Dim& lowest, const Dim& highest) {
      // A computed index counts from the start; if it turns out negative, the run fails.
      if (!given.is_constant()) return min(given, highest);
      const int64_t index = given.constant();
      if (index >= INT_MAX) return highest;
      return index <= -INT_MAX ? lowest : index < 0 ? max(extent + index, lowest) : min(index, highest);
    };
    const Dim highest = step > 0 ? extent : extent - 1;
    const Dim start = place(starts[i], 0, highest);
    const Dim end = place(ends[i], step > 0 ? 0 : -1, highest);
    x = slice(x, axis, start,
              floor_div(max(step > 0 ? end - start : start - end, 0) + std::abs(step) - 1, std::abs(step)), step);
  }
  return {x};
}

Values pad_axes(const Site& site) {
  const Ints amounts = site.ints_or_operand("pads", 1);
  const Ints axes = site.ints_or_operand("axes", 3);
  const double fill = site.given(2) ? site.fixed(2).to_doubles().at(0) : site.real("value", 0);
  const size_t count = axes.empty() ? site[0].rank() : axes.size();
  if (amounts.size() != 2 * count) fail("expected {} amounts of padding, found {}", 2 * count, amounts.size());
  Value x = site[0];
  for (size_t i = 0; i < count; ++i) {
    x = pad(x, static_cast<int>(axes.empty() ? i : axes[i]), amounts[i], amounts[count + i],
            site.text("mode", "constant"), fill);
  }
  return {x};
}

Values gather_axis(const Site& site) {
  const int axis = axis_of(site, 0);
  return {gather(site[0], checked_index(site[1], site[0].dim(axis), true), axis)};
}

Values depth_to_space(const Site& site) {
  const Value& x = site[0];
  const Dim block = site.integer("blocksize", 1);
  const Dim channels = floor_div(x.dim(1), block * block);
  const Value blocks =
      site.text("mode", "DCR") == "DCR"
          ? transpose(reshape(x, {x.dim(0), block, block, channels, x.dim(2), x.dim(3)}), {0, 3, 4, 1, 5, 2})
          : transpose(reshape(x, {x.dim(0), channels, block, block, x.dim(2), x.dim(3)}), {0, 1, 4, 2, 5, 3});
  return {reshape(blocks, {x.dim(0), channels, x.dim(2) * block, x.dim(3) * block})};
}

Values space_to_depth(const Site& site) {
  const Value& x = site[0];
  const Dim block = site.integer("blocksize", 1);
  const Dim height = floor_div(x.dim(2), block);
  const Dim width = floor_div(x.dim(3), block);
  const Value blocks = transpose(reshape(x, {x.dim(0), x.dim(1), height, block, width, block}), {0, 3, 5, 1, 2, 4});
  return {reshape(blocks, {x.dim(0), x.dim(1) * block * block, height, width})};
}

Values shape_of(const Site& site) {
  const int64_t rank = site[0].rank();
  const auto bound = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  const int64_t end = bound(site.integer("end", rank));
  Values sizes{constant(Tensor::of({}))};
  for (const Dim& dim : axes_of(site[0].shape(), std::min(bound(site.integer("start", 0)), end), end))
    sizes.push_back(unsqueeze(size_value(dim), 0));
  return {concat(sizes, 0)};
}

Values range(const Site& site) {
  const std::optional<Shape> limit = site.known_sizes(1);
  const bool counts_from_zero = site.known_sizes(0) == Shape{0} && site.known_sizes(2) == Shape{1};
  if (counts_from_zero && limit) return {cast(iota(limit->at(0)), site[0].dtype())};
  const Value steps = cast(site[1] - site[0], DType::f64) / cast(site[2], DType::f64);
  return {cast(range_to(counts_from_zero ? site[1] : call(Fn::ceil, {steps}), site.unique_name), site[0].dtype()) *
              site[2] +
          site[0]};
}

Values scatter_add(const Site& site) {
  if (site.text("reduction", "none") != "add" || site[1].rank() != 2 || site[1].dim(1) != 1)
    refuse("scattering other than by adding rows is not supported");
  return {site[0] + scatter_rows(site[2], checked_index(squeeze(site[1], 1), site[0].dim(0), true), site[0].dim(0))};
}

constexpr auto kImports = std::to_array<Import>({
    {"Concat", [](const Site& s) { return Values{concat(s.inputs, axis_of(s, 1))}; }},
    {"Constant", constant_value},
    {"DepthToSpace", depth_to_space},
    {"Expand", [](const Site& s) { return Values{expand(s[0], s.sizes(1))}; }},
    {"Flatten", flatten},
    {"Gather", gather_axis},
    {"Pad", pad_axes},
    {"Range", range},
    {"Reshape", reshape_to},
    {"ScatterND", scatter_add},
    {"Shape", shape_of},
    {"Slice", slice_ranges},
    {"SpaceToDepth", space_to_depth},
    {"Squeeze", squeeze_axes},
    {"Transpose", transpose_axes},
    {"Unsqueeze", unsqueeze_axes},
});

}  // namespace

std::span<const Import> shape_imports() { return kImports; }

}  // namespace cntk::onnx
