// Convolutions and poolings.
#include <array>
#include <cmath>

#include "formats/onnx/windows.h"
#include "ops/checks.h"
#include "ops/indexing.h"
#include "ops/reductions.h"

namespace cntk::onnx {
namespace {

Value with_bias(const ImportContext& context, const Value& result) {
  return context.given(2) ? result + along(context[2], 1, result.rank()) : result;
}

template <bool Transposed>
Values convolution(const ImportContext& context) {
  const Window window = window_of(context, context[0], context[1], Transposed);
  return {with_bias(context, conv(context[0], context[1], window, context.integer("group", 1), Transposed))};
}

Values causal_convolution(const ImportContext& context) {
  const Value& x = context[0];
  expect_rank(x.type(), 3, "the input");
  const int64_t kernel = context[1].dim(2).constant();
  const int64_t dilation = context.integer("dilation", 1);
  if (kernel < 1 || dilation < 1) fail("the kernel and the dilation must be positive");
  const Dim history = Dim(kernel - 1) * dilation;
  const Value past = context.given(3) ? context[3] : expand(number(x, 0), with_axis(x.shape(), 2, history));
  if (x.dim(2) == 0) return {x, past};
  const Value whole = concat({past, x}, 2);
  const Value result =
      with_bias(context, conv(whole, context[1], {{kernel}, {1}, {dilation}, {0}, {x.dim(2)}}, x.dim(1).constant()));
  const bool is_linear = context.choice("activation", {"none", "silu", "swish"}) == "none";
  return {is_linear ? result : call(Fn::silu, {result}), slice(whole, 2, x.dim(2), history)};
}

Window pooling_window(const ImportContext& context) {
  expect_rank_at_least(context[0].type(), 3, "the input");
  return window_of(context, axes_of(context[0].shape(), 2), context.attributes.ints("kernel_shape"));
}

/// The place that each tap reads among the pixels, or -1, as [windows, taps].
Value tap_places(const Window& window, const Shape& sizes, bool column_major = false) {
  Value places = size_value(0);
  Value is_inside = size_value(1);
  for (int axis = 0; axis < std::ssize(sizes); ++axis) {
    const Value positions = tap_positions(window, axis);
    places =
        places + positions * size_value(product(column_major ? axes_of(sizes, 0, axis) : axes_of(sizes, axis + 1)));
    is_inside = is_inside * equal(positions, folded_index(positions, sizes[axis], "edge"));
  }
  return reshape(select(is_inside, places, -1), {product(window.output), element_count(window.kernel)});
}

Values max_pool(const ImportContext& context) {
  const Value& x = context[0];
  const Window window = pooling_window(context);
  const Value result = cast(pool(is_real(x.dtype()) ? x : cast(x, DType::f32), window, Pooling::max), x.dtype());
  if (!context.wants(1)) return {result};
  const Shape sizes = axes_of(x.shape(), 2);
  const Value planes = reshape(as_real(x), {x.dim(0) * x.dim(1), product(sizes)});
  const Value best = squeeze(arg_best(gather(planes, tap_places(window, sizes), 1, -HUGE_VAL), 2), 2);
  const Value places = tap_places(window, sizes, context.flag("storage_order"));
  const Value within = gather(flatten_from(places, 0), iota(places.dim(0)) * size_value(places.dim(1)) + best);
  return {result, reshape(within + unsqueeze(iota(planes.dim(0)) * size_value(planes.dim(1)), 1), result.shape())};
}

Values average_pool(const ImportContext& context) {
  Value x = context[0];
  Window window = pooling_window(context);
  const bool counts_padding = context.flag("count_include_pad");
  if (!counts_padding || !context.flag("ceil_mode") || context.attributes.text_or("auto_pad", "").starts_with("SAME"))
    return {pool(x, window, counts_padding ? Pooling::average_with_padding : Pooling::average)};
  // The padding that is asked for counts, but not what rounding up adds to it.
  const Ints pads = per_axis(context, "pads", 2 * window.rank(), 0);
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    x = pad(x, static_cast<int>(axis + 2), pads[axis], pads[window.rank() + axis], "constant");
    window.pads[axis] = 0;
  }
  return {pool(x, window, Pooling::average)};
}

Value to_the(const Value& x, double power) { return call(Fn::pow, {call(Fn::abs, {x}), number(x, power)}); }

Values norm_pool(const ImportContext& context) {
  const Window window = pooling_window(context);
  const Value means = pool(to_the(context[0], context.real("p", 2)), window, Pooling::average_with_padding);
  return {to_the(means * static_cast<double>(element_count(window.kernel)), 1 / context.real("p", 2))};
}

Value over_pixels(const Value& x, const std::string& kind) {
  expect_rank_at_least(x.type(), 3, "the input");
  return global_pool(x, kind);
}

Values global_norm_pool(const ImportContext& context) {
  return {to_the(over_pixels(to_the(context[0], context.real("p", 2)), "sum"), 1 / context.real("p", 2))};
}

Values max_unpool_indices(const ImportContext& context) {
  const Value& x = context[0];
  const Window window = window_of(context, axes_of(x.shape(), 2), context.attributes.ints("kernel_shape"), true);
  const Shape shape = context.given(2) ? context.sizes(context[2]) : axes_of(x.shape(), 0, 2) + window.output;
  expect_rank({.shape = shape}, x.rank(), "the output");
  const Value zero = expand(number(x, 0), {product(shape)});
  return {reshape(scatter(zero, flatten_from(as_index(context[1]), 0), flatten_from(x, 0), "replace"), shape)};
}

Values columns_to_image(const ImportContext& context) {
  const Value& x = context[0];
  expect_rank(x.type(), 3, "the input");
  const Shape sizes = context.sizes(context[1]);
  const Shape block = context.sizes(context[2]);
  const int rank = static_cast<int>(sizes.size());
  expect_rank({.shape = block}, rank, "a block");
  const Ints strides = per_axis(context, "strides", rank, 1);
  const Ints dilations = per_axis(context, "dilations", rank, 1);
  const Ints pads = per_axis(context, "pads", 2 * sizes.size(), 0);
  // What falls on the padding goes to a spare pixel after the last.
  Value places = size_value(0);
  Value is_inside = size_value(1);
  for (int axis = 0; axis < rank; ++axis) {
    const Dim reach = (block[axis] - 1) * dilations[axis] + 1;
    const Dim count = floor_div(sizes[axis] + pads[axis] + pads[rank + axis] - reach, strides[axis]) + 1;
    const Value positions =
        along(iota(block[axis]) * size_value(dilations[axis]), axis, 2 * rank) +
        along(iota(count) * size_value(strides[axis]) - size_value(pads[axis]), rank + axis, 2 * rank);
    places = places * size_value(sizes[axis]) + positions;
    is_inside = is_inside * equal(positions, folded_index(positions, sizes[axis], "edge"));
  }
  const Dim pixels = product(sizes);
  const Dim channels = floor_div(x.dim(1), product(block));
  const Value rows = flatten_from(select(is_inside, places, size_value(pixels)), 0);
  const Value updates = move_axis(reshape(x, {x.dim(0) * channels, rows.dim(0)}), 1, 0);
  const Value sums = scatter(expand(number(x, 0), {pixels + 1, updates.dim(1)}), rows, updates, "sum");
  return {reshape(move_axis(slice(sums, 0, 0, pixels), 0, 1), Shape{x.dim(0), channels} + sizes)};
}

Values max_roi_pool(const ImportContext& context) {
  const Ints size = per_axis(context, "pooled_shape", 2, 1);
  const Value images = gather(context[0], checked_index(item(context[1], 1, 0), context[0].dim(0), false));
  return {squeeze(
      roi_pool(images, unsqueeze(slice(context[1], 1, 1, 4), 1), size[0], size[1], context.real("spatial_scale", 1)),
      1)};
}

constexpr auto kImports = std::to_array<Import>({
    {"AveragePool", average_pool, "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"},
    {"CausalConvWithState", causal_convolution, "activation dilation"},
    {"Col2Im", columns_to_image, "dilations pads strides"},
    {"Conv", convolution<false>, "auto_pad dilations group kernel_shape pads strides"},
    {"ConvTranspose", convolution<true>,
     "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
    {"GlobalAveragePool", [](const ImportContext& s) { return Values{over_pixels(s[0], "mean")}; }},
    {"GlobalLpPool", global_norm_pool, "p"},
    {"GlobalMaxPool", [](const ImportContext& s) { return Values{over_pixels(s[0], "max")}; }},
    {"LpPool", norm_pool, "auto_pad ceil_mode dilations kernel_shape p pads strides"},
    {"MaxPool", max_pool, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"},
    {"MaxRoiPool", max_roi_pool, "pooled_shape spatial_scale"},
    {"MaxUnpool", max_unpool_indices, "kernel_shape pads strides"},
});

}  // namespace

std::span<const Import> window_imports() { return kImports; }

}  // namespace cntk::onnx
