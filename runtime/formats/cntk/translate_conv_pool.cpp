// Convolution, pooling and cropping.
#include <algorithm>
#include <array>
#include <map>

#include "base/error.h"
#include "formats/cntk/crop_offsets.h"
#include "formats/cntk/geometry.h"
#include "formats/cntk/translation.h"
#include "ops/detection.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

Shape reversed_shape(const Ints& column_major) { return {column_major.rbegin(), column_major.rend()}; }

/// CNTK's oldest layout declares a sample as [height, width, channels], but its kernels read [width, height, channels].
Variable from_legacy_layout(const TranslateContext& context, const Variable& x) {
  if (!context.attributes().flag("channelsLast")) return x;
  const Shape declared = x.rank() == 1 ? x.sample() + Shape{1, 1} : x.sample();
  if (declared.size() != 3) fail("a channels-last image has three axes, not {}", to_string(declared));
  return x.with_rows(transpose(x.with_sample({declared[1], declared[0], declared[2]}).rows(), {0, 3, 2, 1}));
}

Variable to_legacy_layout(const TranslateContext& context, const Variable& x) {
  if (!context.attributes().flag("channelsLast")) return x;
  const Shape planar = x.sample();
  return x.with_rows(transpose(x.rows(), {0, 3, 2, 1})).with_sample({planar[1], planar[2], planar[0]});
}

bool covers_whole_axis(const Window& window, size_t axis, const Dim& size) {
  return window.output[axis] == 1 && window.pads[axis] == 0 && window.dilations[axis] == 1 &&
         size == window.kernel[axis];
}

bool covers_whole_sample(const Window& window, const Shape& sample) {
  for (size_t axis = 0; axis < sample.size(); ++axis) {
    if (!covers_whole_axis(window, axis, sample[axis])) return false;
  }
  return true;
}

Geometry convolution_geometry(const TranslateContext& context, const Variable& x) {
  return {context.attributes(), kernel_of_convolution(context.attributes(), context[0].sample(), x.rank()), x.sample(),
          true};
}

/// A window with weights of its own at each position of some axes: each tap is a slice, weighed and added.
Value locally_connected(const Value& x, const Value& weights, const Geometry& geometry, const Window& window) {
  const int64_t taps = element_count(window.kernel);
  Shape positions = window.output;
  for (size_t axis = 0; axis < positions.size(); ++axis) {
    if (geometry.shared[axis] != 0) positions[axis] = 1;
  }
  const Dim maps = floor_div(product(weights.shape()), product(positions) * taps);
  // A convolution with one-hot kernels lays out the taps.
  const Value pickers = reshape(one_hot(iota(taps), taps, x.dtype()), Shape{taps, 1} + to_shape(window.kernel));
  const Value picked = unsqueeze(conv(unsqueeze(x, 1), pickers, window), 1);
  const Value factors = move_axis(reshape(weights, Shape{maps} + positions + Shape{taps}), -1, 1);
  return squeeze(reduce(picked * factors, "sum", {2}), 2);
}

Variable forward_convolution(const TranslateContext& context, const Variable& x) {
  Geometry geometry = convolution_geometry(context, x);
  const int64_t groups = context.attributes().integer_or("groups", 1);
  if (groups < 1 || groups > product(context[0].sample()).constant()) fail("there can't be {} groups", groups);
  const Shape kernel = to_shape(geometry.kernel);
  const Dim maps = floor_div(product(context[0].sample()), product(kernel));
  if (groups > 1) geometry.strides[0] = geometry.kernel[0] *= groups;
  Window window = geometry.sliding_over(x.sample());

  Value weights = context[0].value;
  if (context.attributes().flag("channelsLast")) {
    weights = transpose(reshape(weights, {kernel[0], kernel[2], kernel[1], maps}), {3, 0, 2, 1});
    for (const size_t axis : {1, 2}) window.pads[axis] = geometry.automatic[axis] != 0 ? window.kernel[axis] / 2 : 0;
  }
  bool shares_weights = true;
  for (size_t axis = 0; axis < window.rank(); ++axis)
    shares_weights &= geometry.shared[axis] != 0 || window.output[axis] == 1;

  Value result;
  if (!shares_weights) {
    result = locally_connected(x.rows(), weights, geometry, window);
  } else if (groups == 1 && covers_whole_sample(window, x.sample())) {
    result = matmul(flatten_from(x.rows(), 1), transpose(reshape(weights, {maps, product(kernel)}), {1, 0}));
  } else if (x.rank() > 1 && covers_whole_axis(window, 0, x.sample()[0])) {
    result = conv(x.rows(), reshape(weights, Shape{maps} + kernel), without_first_axis(window), groups);
  } else {
    result = conv(unsqueeze(x.rows(), 1), reshape(weights, Shape{maps, 1} + kernel), window);
  }
  // The maps multiply the first axis.
  return x.with_rows(
      reshape(result, Shape{result.dim(0), result.dim(1) * window.output[0]} + axes_of(window.output, 1)));
}

Variable transposed_convolution(const TranslateContext& context, const Variable& x) {
  const Geometry geometry = convolution_geometry(context, x);
  const Shape kernel = to_shape(geometry.kernel);
  const Dim maps = floor_div(product(context[0].sample()), product(kernel));
  Shape narrow = x.sample();
  narrow[0] = floor_div(narrow[0], maps);
  const Ints given = context.attributes().ints_or("outputShape", {});
  const Shape wide = std::ssize(given) == x.rank() && given[0] > 0 ? reversed_shape(given) : geometry.widened(narrow);

  Window window = geometry.sliding_over(wide);
  if (!std::ranges::equal(window.output, narrow, may_equal))
    fail("{} is not what a convolution makes of {}", to_string(x.sample()), to_string(wide));
  const bool has_channels = x.rank() > 1 && covers_whole_axis(window, 0, wide[0]);
  window.output = wide;
  if (has_channels)
    return x.with_rows(
        conv(x.rows(), reshape(context[0].value, Shape{maps} + kernel), without_first_axis(window), 1, true));
  const Value maps_apart = reshape(x.rows(), Shape{x.rows().dim(0), maps} + narrow);
  return x.with_rows(squeeze(conv(maps_apart, reshape(context[0].value, Shape{maps, 1} + kernel), window, 1, true), 1));
}

Variable convolution(const TranslateContext& context) {
  if (context[0].axes != Variable::Axes::none) refuse("the weights of a convolution can't have dynamic axes");
  const Variable x = from_legacy_layout(context, context[1].with_rank_at_least(1));
  return to_legacy_layout(context, context.attributes().flag("transpose") ? transposed_convolution(context, x)
                                                                          : forward_convolution(context, x));
}

/// The lengths that a convolution along time leaves. sequential_convolution() finds them for itself.
Variable convolution_sequence_shape(const TranslateContext& context) {
  const Sequences x = context[1].sequences();
  const Shape sample = context[1].sample();
  const Variable unpacked =
      context[1].with(expand(number(x.frames, 0), Shape{1, context[1].value.dim(1), 1} + axes_of(sample, 1)));
  const Geometry geometry = convolution_geometry(context, unpacked);
  const Value lengths = segment_reduce(expand(number(x.frames, 1), {x.axis.frames, 1}), x.axis.offsets, "sum");
  const int64_t margin = geometry.automatic[1] != 0
                             ? 0
                             : geometry.lower[1] + geometry.upper[1] - (geometry.kernel[1] - 1) * geometry.dilations[1];
  const Value steps =
      (lengths + static_cast<double>(margin - 1)) / number(lengths, static_cast<double>(geometry.strides[1]));
  return {call(Fn::floor, {steps}) + 1, Variable::Axes::batch};
}

bool pools_across_channels(const Window& window) {
  return window.rank() == 1 || window.kernel[0] != 1 || window.strides[0] != 1 || window.pads[0] != 0;
}

Variable pooling(const TranslateContext& context) {
  constexpr int64_t kUnknownShape = -2;
  const Variable x = from_legacy_layout(context, context[0].with_rank_at_least(1));
  const bool average = context.attributes().flag("poolingType");
  const Ints& kernel = context.attributes().ints("poolingWindowShape");
  const bool global = kernel == Ints{kUnknownShape};
  const Window window =
      global ? Window{} : Geometry(context.attributes(), kernel, x.sample(), false).sliding_over(x.sample());

  if (global ||
      (!pools_across_channels(window) && covers_whole_sample(without_first_axis(window), axes_of(x.sample(), 1))))
    return to_legacy_layout(context, x.with_rows(global_pool(x.rows(), average ? "mean" : "max")));
  const Pooling kind = !average                                  ? Pooling::max
                       : context.attributes().flag("includePad") ? Pooling::average_with_padding
                                                                 : Pooling::average;
  return to_legacy_layout(
      context, x.with_rows(pools_across_channels(window) ? squeeze(pool(unsqueeze(x.rows(), 1), window, kind), 1)
                                                         : pool(x.rows(), without_first_axis(window), kind)));
}

Variable unpooling(const TranslateContext& context) {
  const Variable& leader = leader_of(context.operands);
  const Value pooled = context[0].on_axes_of(leader).rows();
  const Value x = context[1].on_axes_of(leader).rows();
  const Shape sample = context[1].sample();
  const Window window = Geometry(context.attributes(), context.attributes().ints("unpoolingWindowShape"), sample, false)
                            .sliding_over(sample);
  if (sample.empty()) fail("the operand has no axes");
  return leader.with_rows(pools_across_channels(window)
                              ? squeeze(max_unpool(unsqueeze(pooled, 1), unsqueeze(x, 1), window), 1)
                              : max_unpool(pooled, x, without_first_axis(window)));
}

Variable roi_pooling(const TranslateContext& context) {
  const Attributes& attributes = context.attributes();
  const Ints& size = attributes.ints("roiOutputShape");
  if (size.size() != 2) fail("the pooled size {} is not a width and a height", to_string(size));
  if (attributes.integer_or("poolingType", 0) != 0) refuse("regions of interest can only be max-pooled");
  const Variable& leader = leader_of(context.operands);
  const Variable boxes = context[1].with_sample({floor_div(product(context[1].sample()), 4), 4});
  return leader.with_rows(roi_pool(context[0].on_axes_of(leader).rows(), boxes.on_axes_of(leader).rows(), size[1],
                                   size[0], attributes.real_or("spatialScale", 1.0 / 16)));
}

Variable crop(const TranslateContext& context) {
  const Ints offsets = context.attributes().has("offset") ? context.attributes().ints("offset") : crop_offsets(context);
  if (offsets.size() != 2) fail("expected two offsets, found {}", offsets.size());
  Variable x = context[0];
  for (const int axis : {0, 1})
    x.value = slice(x.value, x.position(axis), offsets[axis], context[1].value.dim(context[1].position(axis)));
  return x;
}

Variable proposal_layer(const TranslateContext& context) {
  // The settings come from a Python dictionary, where any number may be whole or real.
  const auto setting = [&](std::string_view name) {
    const auto& entries = context.attributes().entries();
    const auto found = std::ranges::find(entries, name, &Attributes::Entry::first);
    const bool is_whole = found != entries.end() && std::holds_alternative<int64_t>(found->second);
    return is_whole ? static_cast<double>(context.attributes().integer(name)) : context.attributes().real(name);
  };
  const auto count = [&](std::string_view name) { return Tensor::filled(DType::i32, {}, setting(name)).to_ints()[0]; };
  Proposals settings{.candidates = count("test_pre_nms_topN"),
                     .count = count("test_post_nms_topN"),
                     .overlap = setting("test_nms_thresh"),
                     .min_size = setting("test_min_size")};
  if (context.attributes().has("feat_stride")) settings.stride = setting("feat_stride");
  settings.scales = context.attributes().ints_or("scales", settings.scales);
  const Variable& leader = leader_of(context.operands);
  return leader.with_rows(propose_regions(context[0].on_axes_of(leader).rows(), context[1].on_axes_of(leader).rows(),
                                          context[2].flat().on_axes_of(leader).rows(), settings));
}

constexpr auto kTranslations = std::to_array<Translation>({
    {"Convolution", convolution},
    {"ConvolutionSequenceShape", convolution_sequence_shape},
    {"Crop", crop},
    {"Pooling", pooling},
    {"ProposalLayer", proposal_layer},
    {"ROIPooling", roi_pooling},
    {"Unpooling", unpooling},
});

}  // namespace

std::span<const Translation> window_translations() { return kTranslations; }

}  // namespace cntk
