// Operations that read images between their pixels.
#include <algorithm>
#include <array>
#include <cmath>

#include "formats/onnx/axes.h"
#include "formats/onnx/known_values.h"
#include "formats/onnx/windows.h"
#include "ops/checks.h"
#include "ops/matmul.h"
#include "ops/reductions.h"
#include "ops/regions.h"

namespace cntk::onnx {
namespace {

/// How much a pixel counts at some distance, up to `reach`.
struct Filter {
  Value weight(const Value& offset) const {
    const Value d = call(Fn::abs, {offset});
    if (reach == 1) return maximum(1 - d, 0);
    const Value near = (d * (sharpness + 2) - (sharpness + 3)) * d * d + 1;
    const Value far = (((d - 5) * d + 8) * d - 4) * sharpness;
    return select(less(d, 1), near, select(less(d, 2), far, 0));
  }

  int reach;  ///< 1 is linear, and 2 cubic
  double sharpness = -0.75;
};

/// One axis of a Resize.
struct ResizedAxis {
  int axis;
  Dim size;
  Value scale;
  Value start, end;       ///< of the region of interest
  bool is_sized = false;  ///< the scale is only the rounded ratio of two sizes
};

/// Where each pixel of the result lies among the `extent` pixels of the input.
Value source_positions(const std::string& transformation, const ResizedAxis& resized, const Dim& extent) {
  const Value& scale = resized.scale;
  const Value pixels = cast(iota(resized.size), scale.dtype());
  const Value before = size_like(scale, extent);
  const Value after = size_like(scale, resized.size);
  if (transformation == "asymmetric") return pixels / scale;
  if (transformation == "tf_half_pixel_for_nn") return (pixels + 0.5) / scale;
  if (transformation == "align_corners") return pixels * (before - 1) / maximum(after - 1, 1);
  if (transformation == "tf_crop_and_resize") {
    const Value span = (resized.end - resized.start) * (before - 1);
    return resized.start * (before - 1) + select(after - 1, pixels * span / (after - 1), span * 0.5);
  }
  const Value centers = (pixels + 0.5) / scale - 0.5;
  if (transformation == "pytorch_half_pixel") return select(after - 1, centers, 0);
  return transformation == "half_pixel" ? centers : centers + before * 0.5 * (1 - after / (scale * before));
}

Value nearest_pixels(const ImportContext& context, const Value& x, const ResizedAxis& resized, const Value& positions,
                     const std::string& transformation, bool has_runs) {
  const std::string rounding =
      context.opset < 11 ? "floor"
                         : context.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  const bool repeats = transformation == "asymmetric"
                           ? rounding == "floor"
                           : transformation.ends_with("half_pixel") && rounding.starts_with("round");
  const Dim& extent = x.dim(resized.axis);
  if (const std::optional<Dim> times = context.known().integer(resized.scale);
      repeats && times && *times * extent == resized.size && has_runs)
    return repeat_each(x, resized.axis, *times);
  // Rounding errors must not break a tie. A ratio of sizes is taken exactly, and a scale with ONNX Runtime's margin.
  // Without ties, float32 decides, as it did when the model was trained.
  ResizedAxis precise = resized;
  precise.scale = cast(size_value(resized.size), DType::f64) / cast(size_value(extent), DType::f64);
  const bool is_exact = resized.is_sized && !resized.start;
  const Value near = is_exact ? source_positions(transformation, precise, extent) : cast(positions, DType::f64);
  const double margin = is_exact ? 1e-9 : 1e-6;
  Value pixels = rounding == "round_prefer_floor"  ? call(Fn::ceil, {near - (0.5 + margin)})
                 : rounding == "round_prefer_ceil" ? call(Fn::floor, {near + (0.5 + margin)})
                                                   : call(rounding == "ceil" ? Fn::ceil : Fn::floor, {positions});
  // Opset 10 rounds up when it shrinks.
  if (context.opset < 11) pixels = select(less(resized.scale, 1), call(Fn::ceil, {positions}), pixels);
  return gather(x, folded_index(as_index(pixels), extent, "edge"), resized.axis);
}

Value filtered_pixels(const ImportContext& context, const Value& x, const ResizedAxis& resized, const Value& positions,
                      const Filter& filter) {
  const int axis = resized.axis;
  // Against aliasing, the filter widens as the image shrinks.
  const Value squeeze_by =
      context.flag("antialias") ? minimum(resized.scale, number(positions, 1)) : number(positions, 1);
  const Value radius = call(Fn::ceil, {number(positions, filter.reach) / squeeze_by});
  const Dim taps = context.size(radius) * 2;
  const Value centers = unsqueeze(positions, 1);
  const Value pixels = call(Fn::floor, {centers}) + (cast(iota(taps), centers.dtype()) + 1 - radius);
  const Value indices = folded_index(as_index(pixels), x.dim(axis), "edge");
  Value weights = filter.weight((pixels - centers) * squeeze_by);
  if (context.flag("exclude_outside")) weights = select(equal(indices, as_index(pixels)), weights, 0);
  if (context.flag("exclude_outside") || context.flag("antialias")) weights = weights / reduce(weights, "sum", {1});
  weights = cast(weights, x.dtype());

  constexpr int64_t kMostUnrolled = 4;
  if (!taps.is_constant() || taps.constant() > kMostUnrolled) {
    const Value spread = reshape(weights, weights.shape() + Shape(x.rank() - axis - 1, 1));
    return squeeze(reduce(gather(x, indices, axis) * spread, "sum", {axis + 1}), axis + 1);
  }
  Value sum;
  for (int64_t tap = 0; tap < taps.constant(); ++tap) {
    const Value term = gather(x, item(indices, 1, tap), axis) * along(item(weights, 1, tap), axis, x.rank());
    sum = sum ? sum + term : term;
  }
  return sum;
}

bool has_elements(const Value& operand) { return operand && product(operand.shape()) != 0; }

/// The axes that may change.
std::vector<ResizedAxis> resized_axes_of(const ImportContext& context, bool crops) {
  const Value& x = context[0];
  const Axes axes(context, context.operand_or(context.inputs.size(), "axes"), x.rank(), x.rank());
  const Value one = scalar(DType::f32, 1);
  Value scales = context.operand_or(context.opset < 11 || context.operation == "Upsample" ? 1 : 2, "scales");
  if (context.has("height_scale"))
    scales = stack({one, one, one * context.real("height_scale", 1), one * context.real("width_scale", 1)}, 0);
  const Value sizes = context.given(3) ? context[3] : Value{};
  if (has_elements(scales) == has_elements(sizes)) fail("either the scales or the sizes must be given");
  expect_shape((has_elements(sizes) ? sizes : scales).type(), {axes.count()}, "the scales or sizes");

  const auto extent = [&](int64_t axis) { return size_like(one, x.shape()[axis]); };
  const std::string policy = context.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  Value common;
  for (int i = 0; i < axes.count() && has_elements(sizes) && policy != "stretch"; ++i) {
    const Value ratio = cast(element(sizes, i), DType::f32) / extent(axes.fixed()[i]);
    common = !common ? ratio : policy == "not_larger" ? minimum(common, ratio) : maximum(common, ratio);
  }
  std::vector<ResizedAxis> resized_axes;
  for (int i = 0; i < axes.count(); ++i) {
    ResizedAxis resized{static_cast<int>(axes.fixed()[i])};
    const Dim& before = x.dim(resized.axis);
    if (has_elements(sizes) && !common) {
      resized.size = context.size(element(sizes, i));
      resized.is_sized = true;
      const Dim times = before == 0 ? 0 : floor_div(resized.size, before);
      resized.scale = times.is_constant() && times * before == resized.size
                          ? size_like(one, times)
                          : size_like(one, resized.size) / extent(resized.axis);
    } else {
      resized.scale = common ? common : element(scales, i);
      resized.size = context.size(resized.scale * extent(resized.axis) + (common ? 0.5 : 0));
    }
    if (crops) {
      resized.start = cast(element(context[1], i), DType::f32);
      resized.end = cast(element(context[1], axes.count() + i), DType::f32);
    }
    if (crops || context.known().integer(resized.scale) != 1) resized_axes.push_back(resized);
  }
  return resized_axes;
}

Values resize(const ImportContext& context) {
  const std::string mode = context.choice("mode", {"nearest", "linear", "bilinear", "cubic"});
  const std::string transformation =
      context.opset < 11 || context.operation == "Upsample"
          ? "asymmetric"
          : context.choice("coordinate_transformation_mode",
                           {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                            "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  const bool crops = transformation == "tf_crop_and_resize";
  std::vector<ResizedAxis> resized_axes = resized_axes_of(context, crops);
  // Convolutions keep channels last, and there each pixel of many channels is a run of numbers.
  constexpr int64_t kManyChannels = 16;
  const bool is_image = context[0].rank() > 2 && context.known().is_natural(context[0].dim(1) - kManyChannels) &&
                        std::ranges::all_of(resized_axes, [](const ResizedAxis& s) { return s.axis >= 2; });
  Value x = is_image ? move_axis(context[0], 1, -1) : context[0];
  if (mode != "nearest") x = as_real(x);
  // Inner axes are the slowest to resize, so they are done while the image is small.
  const auto shrinks = [&](const ResizedAxis& resized) {
    return context.flag("antialias") || context.known().is_natural(context[0].dim(resized.axis) - resized.size);
  };
  if (std::ranges::none_of(resized_axes, shrinks)) std::ranges::reverse(resized_axes);
  Value is_outside = scalar(DType::f32, 0);
  for (ResizedAxis& resized : resized_axes) {
    resized.axis -= is_image ? 1 : 0;
    const Value last = size_like(resized.scale, x.dim(resized.axis) - 1);
    const Value positions = source_positions(transformation, resized, x.dim(resized.axis));
    is_outside = maximum(is_outside, along(less(positions, 0) + less(last, positions), resized.axis, x.rank()));
    x = mode == "nearest" ? nearest_pixels(context, x, resized, positions, transformation, is_image)
                          : filtered_pixels(context, x, resized, positions,
                                            {mode == "cubic" ? 2 : 1, context.real("cubic_coeff_a", -0.75)});
  }
  if (crops) x = select(is_outside, number(x, context.real("extrapolation_value", 0)), x);
  if (x.dtype() != context[0].dtype()) x = cast(call(Fn::round, {x}), context[0].dtype());
  return {is_image ? move_axis(x, -1, 1) : x};
}

/// Reads images [N, spatial..., C] at positions [N, ...] along each spatial axis, and gives [N, ..., C].
/// A filter that reaches 0 takes the nearest pixel. `padding` is "zeros", or a mode of folded_index().
Value sample(const Value& images, const Values& positions, const Filter& filter, std::string_view padding) {
  struct Corner {
    Value row, weight;
  };
  const Value& first = positions.at(0);
  std::vector<Corner> corners{{along(iota(images.dim(0)), 0, first.rank()), number(first, 1)}};
  for (int axis = 0; axis < std::ssize(positions); ++axis) {
    const Value& position = positions[axis];
    const Dim& extent = images.dim(axis + 1);
    std::vector<Corner> longer;
    for (int tap = std::min(1 - filter.reach, 0); tap <= filter.reach; ++tap) {
      const Value pixel = call(filter.reach == 0 ? Fn::round : Fn::floor, {position}) + tap;
      const Value index = folded_index(as_index(pixel), extent, padding == "zeros" ? "edge" : padding);
      Value weight = filter.reach == 0 ? number(pixel, 1) : filter.weight(pixel - position);
      if (padding == "zeros") weight = select(equal(index, as_index(pixel)), weight, 0);
      for (const Corner& corner : corners)
        longer.push_back({corner.row * size_value(extent) + index, corner.weight * weight});
    }
    corners = longer;
  }
  const Value rows = reshape(images, {product(axes_of(images.shape(), 0, images.rank() - 1)), images.dim(-1)});
  Value sum;
  for (const auto& [row, weight] : corners) {
    const Value term = gather(rows, row) * cast(unsqueeze(weight, -1), rows.dtype());
    sum = sum ? sum + term : term;
  }
  return sum;
}

Values grid_sample(const ImportContext& context) {
  constexpr int kMostAxes = 5;
  const Value& x = context[0];
  expect_rank_at_least(x.type(), 3, "the input");
  expect_rank(context[1].type(), x.rank(), "the grid");
  if (x.rank() > kMostAxes) refuse("more than {} spatial axes are not supported", kMostAxes - 2);
  const std::string mode = context.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string padding = context.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool aligns_corners = context.flag("align_corners");
  Values positions;
  for (int axis = 2; axis < x.rank(); ++axis) {
    const Value share = item(context[1], -1, x.rank() - 1 - axis) + 1;
    const Value extent = size_like(share, x.dim(axis));
    positions.push_back(aligns_corners ? share * 0.5 * (extent - 1) : (share * extent - 1) * 0.5);
  }
  const Value result = sample(move_axis(as_real(x), 1, -1), positions,
                              {mode == "nearest"         ? 0
                               : mode.ends_with("cubic") ? 2
                                                         : 1},
                              padding == "zeros"    ? "zeros"
                              : padding == "border" ? "edge"
                              : aligns_corners      ? "reflect"
                                                    : "symmetric");
  return {cast(move_axis(result, -1, 1), x.dtype())};
}

Values affine_grid(const ImportContext& context) {
  const Value& theta = context[0];
  const Shape shape = context.sizes(context[1]);
  const Shape sizes = axes_of(shape, 2);
  const int rank = static_cast<int>(sizes.size());
  Values coordinates{expand(number(theta, 1), sizes)};
  for (int axis = 0; axis < rank; ++axis) {
    const Value pixels = cast(iota(sizes[axis]), theta.dtype()) * 2;
    const Value count = size_like(theta, sizes[axis]);
    const Value shares = context.flag("align_corners") ? pixels / maximum(count - 1, 1) : (pixels + 1) / count;
    coordinates.insert(coordinates.begin(), expand(along(shares - 1, axis, rank), sizes));
  }
  const Value points = reshape(stack(coordinates, -1), {1, product(sizes), rank + 1});
  return {reshape(matmul(points, move_axis(theta, 2, 1)), Shape{theta.dim(0)} + sizes + Shape{rank})};
}

/// Samples each tap where its offset leads, and then multiplies by the weights.
Values deformable_convolution(const ImportContext& context) {
  const Value& x = context[0];
  const Value& weights = context[1];
  const Window window = window_of(context, x, weights);
  const int rank = x.rank() - 2;
  const Dim groups = context.integer("group", 1);
  const Dim offset_groups = context.integer("offset_group", 1);
  const Dim images = x.dim(0) * offset_groups;
  const Dim taps = element_count(window.kernel);
  const Dim pixels = product(window.output);

  const Value offsets = reshape(context[2], {images, taps, rank, pixels});
  Values positions;
  for (int axis = 0; axis < rank; ++axis) {
    const Value regular =
        reshape(expand(tap_positions(window, axis), window.output + to_shape(window.kernel)), {pixels, taps});
    positions.push_back(item(offsets, 2, axis) + cast(move_axis(regular, 1, 0), x.dtype()));
  }
  const Value planes = reshape(x, Shape{images, floor_div(x.dim(1), offset_groups)} + axes_of(x.shape(), 2));
  Value samples = sample(move_axis(planes, 1, -1), positions, {1}, "zeros");
  if (context.given(4)) samples = samples * reshape(context[4], {images, taps, pixels, 1});

  const Dim inner = weights.dim(1) * taps;
  const Value columns = reshape(move_axis(samples, -1, 1), {x.dim(0), groups, inner, pixels});
  const Value sums = matmul(reshape(weights, {1, groups, floor_div(weights.dim(0), groups), inner}), columns);
  const Value result = reshape(sums, Shape{x.dim(0), weights.dim(0)} + window.output);
  return {context.given(3) ? result + along(context[3], 1, result.rank()) : result};
}

/// Before opset 16, pixels are not shifted by a half, and a region is at least one pixel wide.
Values region_align(const ImportContext& context) {
  const bool shifts = context.opset >= 16 && context.choice("coordinate_transformation_mode",
                                                            {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const Value corners = context[1] * context.real("spatial_scale", 1) - (shifts ? 0.5 : 0);
  const Value origins = slice(corners, 1, 0, 2);
  const Value sides = slice(corners, 1, 2, 2) - origins;
  const RoiSampling sampling{context.integer("output_height", 1), context.integer("output_width", 1),
                             context.integer("sampling_ratio", 0), context.choice("mode", {"avg", "max"}) == "max"};
  const Value regions = concat({origins, shifts ? sides : maximum(sides, 1)}, 1);
  return {move_axis(roi_align(move_axis(context[0], 1, -1), regions, context[2], sampling), -1, 1)};
}

constexpr auto kImports = std::to_array<Import>({
    {"AffineGrid", affine_grid, "align_corners"},
    {"DeformConv", deformable_convolution, "dilations group kernel_shape offset_group pads strides"},
    {"GridSample", grid_sample, "align_corners mode padding_mode"},
    {"Resize", resize,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
     "keep_aspect_ratio_policy mode nearest_mode"},
    {"RoiAlign", region_align,
     "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale"},
    {"Upsample", resize, "height_scale mode scales width_scale"},
});

}  // namespace

std::span<const Import> sampling_imports() { return kImports; }

}  // namespace cntk::onnx
