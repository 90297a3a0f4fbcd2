#include "ops/conv_pool.h"

#include <algorithm>

#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/portable/conv_pool.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"
#include "ops/training.h"

namespace cntk {
namespace {

constexpr int64_t kLargestWindowNumber = 1 << 30;

int narrow_to_int(int64_t value) {
  if (std::abs(value) > kLargestWindowNumber) refuse("a size of {} is too large for a sliding window", value);
  return static_cast<int>(value);
}

Window checked_window(const Attributes& attributes, const Type& x) {
  Window window = Window::of(attributes);
  const size_t rank = window.rank();
  expect_rank(x, rank + 2, "the operand");
  if (rank == 0 || rank > portable::Window::kAxes) refuse("a window over {} axes is not supported", rank);
  if (window.pads.size() != rank || window.output.size() != rank)
    fail("the padding does not match the window's {} axes", rank);
  for (const Ints* numbers : {&window.kernel, &window.strides, &window.dilations}) {
    if (numbers->size() != rank || std::ranges::min(*numbers) < 1) {
      fail("expected {} positive sizes, strides and dilations, found {}", rank, to_string(*numbers));
    }
    narrow_to_int(std::ranges::max(*numbers));
  }
  for (size_t axis = 0; axis < rank; ++axis) {
    narrow_to_int(window.span(axis));
    if (window.output[axis] == 0)
      fail("the window {} does not fit in {}", to_string(window.kernel), to_string(x.shape));
  }
  return window;
}

Type channels_last(Type type) {
  expect_rank_at_least(type, 3, "the operand");
  std::rotate(type.shape.begin() + 1, type.shape.begin() + 2, type.shape.end());
  return type;
}

Types channels_first(Types types) {
  Shape& shape = types[0].shape;
  std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  return types;
}

Dim output_channels(const Attributes& attributes, const Shape& weights_last) {
  return attributes.flag("transposed") ? weights_last.back() * attributes.integer("groups") : weights_last[0];
}

Types infer_conv_nhwc(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 3, 4);
  const Window window = checked_window(attributes, inputs[0]);
  const Shape& weights = inputs[kWeights].shape;
  expect_rank(inputs[kWeights], window.rank() + 2, "the weights");
  expect_shape(inputs[kWeights], Shape{weights[0]} + to_shape(window.kernel) + Shape{weights.back()}, "the weights");
  const int64_t groups = attributes.integer("groups");
  if (groups < 1 || weights[0].constant() % groups != 0)
    fail("{} channels do not make {} groups", weights[0].constant(), groups);
  if (product(weights) == 0) fail("the weights are empty");
  const Dim channels = attributes.flag("transposed") ? weights[0] : weights.back() * groups;
  if (!may_equal(channels, inputs[0].shape.back())) {
    fail("the weights take {} channels, but the operand has {}", channels.to_string(),
         inputs[0].shape.back().to_string());
  }
  const Shape shape = Shape{inputs[0].shape[0]} + window.output + Shape{output_channels(attributes, weights)};
  expect_shape(inputs[kBias], {shape.back()}, "the bias");
  if (inputs.size() > kResidual) expect_shape(inputs[kResidual], shape, "the residual");
  return {{common_real_type(inputs), shape}};
}

Types infer_conv(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 2);
  const Type weights = channels_last(inputs[kWeights]);
  const Type bias{weights.dtype, {output_channels(attributes, weights.shape)}};
  return channels_first(infer_conv_nhwc(attributes, {channels_last(inputs[0]), weights, bias}));
}

/// The operand with channels last. Libraries take no negative padding, so what that skips is cut off here.
Value prepare_operand(const Node& node, Attributes& attributes) {
  Value x = move_axis(node.input(0), 1, -1);
  if (attributes.flag("transposed")) return x;
  Shape pads = attributes.shape("pads");
  for (int axis = 0; axis < std::ssize(pads); ++axis) {
    if (!pads[axis].is_constant() || pads[axis].constant() >= 0) continue;
    x = slice(x, axis + 1, 0 - pads[axis], x.dim(axis + 1) + pads[axis]);
    pads[axis] = 0;
  }
  attributes.set("pads", pads);
  return x;
}

Values decompose_conv(const Node& node) {
  Attributes attributes = node.attributes();
  const Value x = prepare_operand(node, attributes);
  const Value bias = zeros(x.dtype(), {node.types()[0].shape[1].constant()});
  return {move_axis(apply(op::conv_nhwc, {x, move_axis(node.input(kWeights), 1, -1), bias}, attributes), -1, 1)};
}

Values split_off_epilogue(const Node& node) {
  if (!has_epilogue(node)) return {};
  const Attributes plain = Window::of(node.attributes())
                               .attributes()
                               .with("groups", node.attributes().integer("groups"))
                               .with("transposed", node.attributes().integer("transposed"));
  return {apply_epilogue(node, apply(op::conv_nhwc, {node.input(0), node.input(kWeights), node.input(kBias)}, plain))};
}

portable::Window portable_window(const WindowSizes& sizes) {
  portable::Window window{};
  const auto fill = [](int* target, const Ints& source, int unused) {
    std::fill_n(target, portable::Window::kAxes, unused);
    std::ranges::transform(source, target + portable::Window::kAxes - source.size(), narrow_to_int);
  };
  fill(window.in, sizes.wide, 1);
  fill(window.out, sizes.narrow, 1);
  fill(window.kernel, sizes.kernel, 1);
  fill(window.stride, sizes.strides, 1);
  fill(window.dilation, sizes.dilations, 1);
  fill(window.pad, sizes.before, 0);
  return window;
}

/// Finishes a window kernel that has an item for each output element, and `Operands` inputs.
template <size_t Operands, class Kernel>
PortableKernel window_kernel(const Call& call, std::string_view name, const Kernel& kernel, int64_t work_per_tap) {
  const int64_t items = element_count(call.out[0]);
  const int64_t work = element_count(call.attributes().ints("kernel")) * work_per_tap;
  PortableKernel made = for_real_type(call.output_type(), [&]<class T>(T) {
    if constexpr (Operands == 1) return make_portable<T, T>(name, kernel, items, work);
    if constexpr (Operands == 2) return make_portable<T, T, T>(name, kernel, items, work);
    if constexpr (Operands == 3) return make_portable<T, T, T, T>(name, kernel, items, work);
  });
  made.fixed_settings = is_static(axes_of(call.node->input(0).shape(), 1));
  return made;
}

PortableKernel portable_conv(const Call& call) {
  const portable::Convolve kernel{portable_window(WindowSizes(call)), narrow_to_int(call.in[0].back()),
                                  narrow_to_int(call.out[0].back()), narrow_to_int(call.attributes().integer("groups")),
                                  narrow_to_int(call.attributes().integer("transposed"))};
  return window_kernel<3>(call, "Convolve", kernel, call.in[0].back() * 4);
}

Types infer_conv_weight_gradient(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 2);
  const Window window = checked_window(attributes, inputs[0]);
  expect_rank(inputs[1], window.rank() + 2, "the gradient");
  const Shape maps{inputs[1].shape.back()};
  expect_shape(inputs[1], Shape{inputs[0].shape[0]} + window.output + maps, "the gradient");
  const Dim channels = floor_div(inputs[0].shape.back(), attributes.integer("groups"));
  return {{common_real_type(inputs), maps + to_shape(window.kernel) + Shape{channels}}};
}

PortableKernel portable_conv_weight_gradient(const Call& call) {
  const portable::ConvolveWeightGradient kernel{portable_window(WindowSizes(call)), call.in[0][0],
                                                narrow_to_int(call.in[0].back()), narrow_to_int(call.in[1].back()),
                                                narrow_to_int(call.attributes().integer("groups"))};
  PortableKernel made = window_kernel<2>(call, "ConvolveWeightGradient", kernel, call.in[0][0] * 256);
  made.fixed_settings = false;
  return made;
}

Types infer_pool_nhwc(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 1);
  const Window window = checked_window(attributes, inputs[0]);
  return {{common_real_type(inputs), Shape{inputs[0].shape[0]} + window.output + Shape{inputs[0].shape.back()}}};
}

Types infer_pool(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 1);
  return channels_first(infer_pool_nhwc(attributes, {channels_last(inputs[0])}));
}

bool is_global(const Window& window, const Shape& image) {
  return to_shape(window.kernel) == axes_of(image, 2) && window.dilations == Ints(window.rank(), 1) &&
         window.pads == Shape(window.rank(), 0) && window.output == Shape(window.rank(), 1);
}

Values decompose_pool(const Node& node) {
  Attributes attributes = node.attributes();
  if (is_global(Window::of(attributes), node.input(0).shape()))
    return {global_pool(node.input(0), attributes.flag("average") ? "mean" : "max")};
  const Value x = prepare_operand(node, attributes);
  return {move_axis(apply(op::pool_nhwc, {x}, attributes), -1, 1)};
}

PortableKernel portable_pool(const Call& call) {
  const portable::Pool kernel{portable_window(WindowSizes(call)), narrow_to_int(call.in[0].back()),
                              narrow_to_int(call.attributes().integer("average")),
                              narrow_to_int(call.attributes().integer("count_padding"))};
  return window_kernel<1>(call, "Pool", kernel, 8);
}

Types infer_pool_maxima(const Attributes& attributes, const Types& inputs) {
  const Shape shape = infer_pool_nhwc(attributes, inputs)[0].shape;
  return {{element_count(attributes.ints("kernel")) <= UINT8_MAX ? DType::u8 : DType::i32, shape}};
}

/// Finishes a window kernel whose buffers have the types that make(real, tap) gives make_portable.
template <class Make>
PortableKernel kernel_with_taps(const Call& call, DType taps, const Make& make) {
  PortableKernel made = for_real_type(
      call.input_type(0), [&](auto real) { return taps == DType::u8 ? make(real, uint8_t{}) : make(real, int32_t{}); });
  made.fixed_settings = is_static(axes_of(call.node->input(0).shape(), 1));
  return made;
}

PortableKernel portable_pool_maxima(const Call& call) {
  const portable::PoolMaxima kernel{portable_window(WindowSizes(call)), narrow_to_int(call.in[0].back())};
  const int64_t work = 8 * element_count(call.attributes().ints("kernel"));
  return kernel_with_taps(call, call.output_type(), [&]<class T, class Tap>(T, Tap) {
    return make_portable<T, Tap>("PoolMaxima", kernel, element_count(call.out[0]), work);
  });
}

Types infer_pool_gradient(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 2, 3);
  const Type maxima = infer_pool_maxima(attributes, {inputs[0]})[0];
  expect_shape(inputs[1], maxima.shape, "the gradient");
  if (inputs.size() > 2) {
    expect_shape(inputs[2], maxima.shape, "the maxima");
    if (inputs[2].dtype != maxima.dtype) fail("the maxima must be {}", name_of(maxima.dtype));
  }
  return {{common_real_type({inputs[0], inputs[1]}), inputs[0].shape}};
}

/// So that each window is searched once, and not for each of its elements.
Values find_maxima_first(const Node& node) {
  if (node.attributes().flag("average") || node.inputs().size() > 2) return {};
  const Value maxima = apply(op::pool_maxima, {node.input(0)}, Window::of(node.attributes()).attributes());
  return {apply(op::pool_gradient, {node.input(0), node.input(1), maxima}, node.attributes())};
}

PortableKernel portable_pool_gradient(const Call& call) {
  const portable::Window window = portable_window(WindowSizes(call));
  const int channels = narrow_to_int(call.in[0].back());
  if (call.in.size() == 2) {
    const portable::AveragePoolGradient kernel{window, channels, call.attributes().flag("count_padding") ? 1 : 0};
    return window_kernel<2>(call, "AveragePoolGradient", kernel, 32);
  }
  const int64_t work = 8 * element_count(call.attributes().ints("kernel"));
  return kernel_with_taps(call, call.input_type(2), [&]<class T, class Tap>(T, Tap) {
    return make_portable<T, T, Tap, T>("MaxPoolGradient", portable::MaxPoolGradient{window, channels},
                                       element_count(call.out[0]), work);
  });
}

Types infer_unpool_nhwc(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 2);
  expect_shape(inputs[0], infer_pool_nhwc(attributes, {inputs[1]})[0].shape, "the pooled operand");
  return {{common_real_type(inputs), inputs[1].shape}};
}

/// Where no two windows meet, it is the gradient of pooling, which devices are fast at.
Values decompose_unpool(const Node& node) {
  const Window window = Window::of(node.attributes());
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    if (window.span(axis) > window.strides[axis]) return {};
  }
  const Attributes maxima = node.attributes().with("average", 0).with("count_padding", 0);
  return {apply(op::pool_gradient, {node.input(1), node.input(0)}, maxima)};
}

PortableKernel portable_unpool(const Call& call) {
  const portable::Unpool kernel{portable_window(WindowSizes(call, 1)), narrow_to_int(call.in[0].back())};
  PortableKernel made = window_kernel<2>(call, "Unpool", kernel, 32);
  made.fixed_settings = false;
  return made;
}

Types infer_roi_pool(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 2);
  expect_rank(inputs[0], 4, "the image");
  expect_rank(inputs[1], 3, "the boxes");
  const Shape& x = inputs[0].shape;
  expect_shape(inputs[1], {x[0], inputs[1].shape[1], 4}, "the boxes");
  const Shape shape = Shape{x[0], inputs[1].shape[1], x[1]} + to_shape(attributes.ints("size"));
  return {{attributes.flag("locates") ? DType::i64 : common_real_type(inputs), shape}};
}

PortableKernel portable_roi_pool(const Call& call) {
  const Extents& x = call.in[0];
  const Extents& out = call.out[0];
  const portable::RoiPool kernel{call.attributes().real("scale"),
                                 narrow_to_int(out[1]),
                                 narrow_to_int(x[1]),
                                 narrow_to_int(x[2]),
                                 narrow_to_int(x[3]),
                                 narrow_to_int(out[3]),
                                 narrow_to_int(out[4]),
                                 call.attributes().flag("locates") ? 1 : 0};
  return for_real_type(call.input_type(0), [&]<class T>(T) {
    return kernel.locates != 0 ? make_portable<T, T, int64_t>("RoiPool", kernel, element_count(out), 256)
                               : make_portable<T, T, T>("RoiPool", kernel, element_count(out), 256);
  });
}

}  // namespace

const Operation op::conv{.name = "Conv",
                         .summary = "Convolution or transposed convolution, channels first",
                         .attributes = "kernel strides dilations pads output groups transposed",
                         .infer = infer_conv,
                         .decompose = decompose_conv};

const Operation op::conv_nhwc{.name = "ConvNHWC",
                              .summary = "Convolution with channels last, with its bias, residual and activation",
                              .attributes = "kernel strides dilations pads output groups transposed activation",
                              .infer = infer_conv_nhwc,
                              .decompose = split_off_epilogue,
                              .portable = portable_conv};

const Operation op::conv_weight_gradient{.name = "ConvWeightGradient",
                                         .summary = "The gradient of a convolution's weights, with channels last",
                                         .attributes = "kernel strides dilations pads output groups transposed",
                                         .infer = infer_conv_weight_gradient,
                                         .portable = portable_conv_weight_gradient};
const Operation op::pool{.name = "Pool",
                         .summary = "Max or average pooling, channels first",
                         .attributes = "kernel strides dilations pads output average count_padding",
                         .infer = infer_pool,
                         .decompose = decompose_pool};

const Operation op::pool_nhwc{.name = "PoolNHWC",
                              .summary = "Pooling with channels last",
                              .attributes = "kernel strides dilations pads output average count_padding",
                              .infer = infer_pool_nhwc,
                              .portable = portable_pool};

const Operation op::pool_gradient{.name = "PoolGradient",
                                  .summary = "The gradient of a pooling's operand, with channels last",
                                  .attributes = "kernel strides dilations pads output average count_padding",
                                  .infer = infer_pool_gradient,
                                  .decompose = find_maxima_first,
                                  .portable = portable_pool_gradient};
const Operation op::pool_maxima{.name = "PoolMaxima",
                                .summary = "Where in each window its maximum lies, with channels last",
                                .attributes = "kernel strides dilations pads output",
                                .infer = infer_pool_maxima,
                                .portable = portable_pool_maxima};
const Operation op::unpool_nhwc{.name = "UnpoolNHWC",
                                .summary = "The inverse of max pooling, with channels last",
                                .attributes = "kernel strides dilations pads output",
                                .infer = infer_unpool_nhwc,
                                .decompose = decompose_unpool,
                                .portable = portable_unpool};

const Operation op::roi_pool{.name = "RoiPool",
                             .summary = "Max pooling of regions of interest to a fixed size",
                             .attributes = "size scale locates",
                             .infer = infer_roi_pool,
                             .portable = portable_roi_pool};

Window Window::of(const Attributes& attributes) {
  return {attributes.ints("kernel"), attributes.ints("strides"), attributes.ints("dilations"), attributes.shape("pads"),
          attributes.shape("output")};
}

Attributes Window::attributes() const {
  return {{"kernel", kernel}, {"strides", strides}, {"dilations", dilations}, {"pads", pads}, {"output", output}};
}

WindowSizes::WindowSizes(const Call& call, size_t wide_input) {
  const Window window = Window::of(call.attributes());
  kernel = window.kernel;
  strides = window.strides;
  dilations = window.dilations;
  wide.assign(call.in[wide_input].begin() + 1, call.in[wide_input].end() - 1);
  narrow = evaluate(window.output, call.sizes);
  if (std::ranges::min(narrow) < 1) fail("the window {} does not fit in {}", to_string(kernel), to_string(wide));
  if (call.attributes().flag("transposed")) std::swap(wide, narrow);
  // Every tap is visited, even in the padding, which costs a file nothing.
  constexpr int64_t kMostIdleTaps = 1 << 16;
  if (element_count(kernel) > kMostIdleTaps + 8 * element_count(wide))
    refuse("the window {} is far larger than its operand {}", to_string(kernel), to_string(wide));
  before = evaluate(window.pads, call.sizes);
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    const int64_t reach = (narrow[axis] - 1) * strides[axis] + window.span(axis) - before[axis];
    after.push_back(std::max<int64_t>(narrow_to_int(reach) - wide[axis], 0));
  }
}

bool WindowSizes::has_spare_room() const {
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    if (narrow[axis] * strides[axis] + (kernel[axis] - 1) * dilations[axis] < before[axis] + wide[axis]) return true;
  }
  return false;
}

Value conv(const Value& x, const Value& weights, const Window& window, int64_t groups, bool transposed) {
  return apply(op::conv, {x, weights}, window.attributes().with("groups", groups).with("transposed", transposed));
}

Value pool(const Value& x, const Window& window, Pooling kind) {
  const Attributes attributes = window.attributes().with("average", kind != Pooling::max);
  return apply(op::pool, {x}, attributes.with("count_padding", kind == Pooling::average_with_padding));
}

Value global_pool(const Value& x, const std::string& kind) {
  expect_rank_at_least(x.type(), 2, "the operand");
  const Value pixels = reshape(move_axis(x, 1, -1), {x.dim(0), product(axes_of(x.shape(), 2)), x.dim(1)});
  const Value pooled = apply(op::reduce, {pixels}, {{"axis", 1}, {"kind", kind}, {"first_of_ties", 1}});
  return reshape(pooled, axes_of(x.shape(), 0, 2) + Shape(x.rank() - 2, 1));
}

Value max_unpool(const Value& pooled, const Value& x, const Window& window) {
  return move_axis(apply(op::unpool_nhwc, {move_axis(pooled, 1, -1), move_axis(x, 1, -1)}, window.attributes()), -1, 1);
}

Value roi_pool(const Value& x, const Value& boxes, int64_t height, int64_t width, double scale) {
  return apply(op::roi_pool, {x, boxes}, {{"size", Ints{height, width}}, {"scale", scale}});
}

}  // namespace cntk
