#include "formats/onnx/windows.h"

#include <algorithm>

#include "base/text.h"
#include "ops/checks.h"

namespace cntk::onnx {
namespace {

constexpr int64_t kLargest = 1 << 30;

}  // namespace

Ints per_axis(const ImportContext& context, std::string_view name, size_t count, int64_t least) {
  Ints values = context.ints(name);
  if (values.empty()) values.assign(count, least);
  if (values.size() != count ||
      std::ranges::any_of(values, [&](int64_t value) { return value < least || value > kLargest; })) {
    fail("the attribute {} is {}; expected {} numbers from {} on", quote(name), to_string(values), count, least);
  }
  return values;
}

Window window_of(const ImportContext& context, const Shape& sizes, const Ints& kernel, bool transposed) {
  const size_t rank = sizes.size();
  if (kernel.size() != rank || std::ranges::any_of(kernel, [](int64_t size) { return size < 1 || size > kLargest; }))
    fail("the window {} does not suit the spatial sizes {}", to_string(kernel), to_string(sizes));
  Window window{kernel, per_axis(context, "strides", rank, 1), per_axis(context, "dilations", rank, 1)};
  const std::string mode = context.choice("auto_pad", {"NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"});
  const Ints pads = mode == "VALID" ? Ints(2 * rank) : per_axis(context, "pads", 2 * rank, 0);
  const bool keeps_size = mode.starts_with("SAME");
  const bool rounds_up = context.flag("ceil_mode");
  const Ints extra = per_axis(context, "output_padding", rank, 0);
  const Ints wanted = context.ints("output_shape");

  for (size_t axis = 0; axis < rank; ++axis) {
    const Dim& size = sizes[axis];
    const int64_t stride = window.strides[axis];
    const auto share_before = [&](const Dim& total) {
      return mode == "SAME_UPPER" ? floor_div(total, 2) : total - floor_div(total, 2);
    };
    Dim before = pads[axis];
    Dim output;
    if (transposed) {
      const Dim full = (size - 1) * stride + extra[axis] + window.span(axis);
      output = wanted.size() >= rank ? wanted[wanted.size() - rank + axis]
               : keeps_size          ? size * stride
                                     : full - pads[axis] - pads[rank + axis];
      if (keeps_size || !wanted.empty()) before = share_before(max(full - output, 0));
    } else if (keeps_size) {
      output = floor_div(size + stride - 1, stride);
      before = share_before(max((output - 1) * stride + window.span(axis) - size, 0));
    } else {
      output =
          floor_div(size + pads[axis] + pads[rank + axis] - window.span(axis) + (rounds_up ? stride - 1 : 0), stride) +
          1;
      // No window may begin in the padding at the end.
      if (rounds_up && stride > window.span(axis) - pads[rank + axis])
        output = min(output, floor_div(size + pads[axis] - 1, stride) + 1);
    }
    window.pads.push_back(before);
    window.output.push_back(output);
  }
  return window;
}

Window window_of(const ImportContext& context, const Value& x, const Value& weights, bool transposed) {
  expect_rank_at_least(weights.type(), 3, "the weights");
  expect_rank(x.type(), weights.rank(), "the input");
  Ints kernel = context.ints("kernel_shape");
  for (int axis = 2 + static_cast<int>(kernel.size()); axis < weights.rank(); ++axis)
    kernel.push_back(weights.dim(axis).constant());
  return window_of(context, axes_of(x.shape(), 2), kernel, transposed);
}

Value tap_positions(const Window& window, int axis) {
  const int rank = static_cast<int>(window.rank());
  const Value starts = iota(window.output[axis]) * size_value(window.strides[axis]) - size_value(window.pads[axis]);
  const Value taps = iota(window.kernel[axis]) * size_value(window.dilations[axis]);
  return along(starts, axis, 2 * rank) + along(taps, rank + axis, 2 * rank);
}

}  // namespace cntk::onnx
