#pragma once

#include "formats/onnx/import.h"
#include "ops/conv_pool.h"

namespace cntk::onnx {

/// An attribute with `count` numbers, each `least` or more, which is also their default.
Ints per_axis(const ImportContext& context, std::string_view name, size_t count, int64_t least);

/// The window that a node's attributes describe, over these spatial sizes.
Window window_of(const ImportContext& context, const Shape& sizes, const Ints& kernel, bool transposed = false);
/// That of a convolution.
Window window_of(const ImportContext& context, const Value& x, const Value& weights, bool transposed = false);

/// The position along one axis that each tap reads, as [output..., kernel...] with sizes of 1 for the other axes.
Value tap_positions(const Window& window, int axis);

}  // namespace cntk::onnx
