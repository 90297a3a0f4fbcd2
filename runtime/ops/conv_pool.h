#pragma once

#include "graph/operation.h"

namespace cntk {

namespace op {
/// Channels first, as in ONNX. Each decomposes into its channels-last form, which is the one that devices run.
extern const Operation conv, pool;
extern const Operation conv_nhwc, pool_nhwc, unpool_nhwc, roi_pool;
}  // namespace op

/// How a window slides over the spatial axes. The padding at the end is whatever `output` needs.
struct Window {
  Ints kernel;
  Ints strides;
  Ints dilations;
  Shape pads;    ///< before the first position; negative skips positions
  Shape output;  ///< the spatial sizes of the result

  static Window of(const Attributes& attributes);
  Attributes attributes() const;
  size_t rank() const { return kernel.size(); }
  /// The distance from the first tap to the last, inclusive.
  int64_t span(size_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
};

/// A call's window in numbers. `wide` is the side that the window slides over: for a transposed convolution, the
/// result.
struct WindowSizes {
  explicit WindowSizes(const Call& call, size_t wide_input = 0);

  /// Whether the wide side has room for more windows than there are. The libraries take no such sizes.
  bool has_spare_room() const;

  Ints kernel, strides, dilations, wide, narrow;
  Ints before, after;  ///< padding; `after` is the least that gives `narrow`, but never below zero
};

/// x [N, C, spatial...]. Weights are [M, C / groups, kernel...], or [C, M / groups, kernel...] when transposed.
Value conv(const Value& x, const Value& weights, const Window& window, int64_t groups = 1, bool transposed = false);

/// A maximum is NaN if the window holds one. A window that lies wholly in the padding gives 0.
enum class Pooling { max, average, average_with_padding };
Value pool(const Value& x, const Window& window, Pooling kind);
/// Over all the spatial axes, which stay with size 1. `kind` is that of a reduction.
Value global_pool(const Value& x, const std::string& kind);
/// Undoes the max pooling of x: each of `pooled` goes where its window's maximum lies.
Value max_unpool(const Value& pooled, const Value& x, const Window& window);
/// x [N, C, H, W] and boxes [N, R, 4] give [N, R, C, height, width].
Value roi_pool(const Value& x, const Value& boxes, int64_t height, int64_t width, double scale);

}  // namespace cntk
