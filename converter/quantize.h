#pragma once

#include "converter/calibration.h"
#include "converter/layers.h"

namespace cntk::converter {

/// The first with DynamicQuantizeLinear.
constexpr int64_t kOldestQuantizedOpset = 11;

/// Whether the layer is one that int8 kernels run, or a table.
bool can_quantize(const onnx::NodeData& layer, const Constants& constants, bool is_calibrated);

/// What quantized() needs to know for these layers, or for any of them.
Names values_to_calibrate(const onnx::Model& model, const NameSet& layers);

/// The model, with int8 weights and uint8 operands in these layers. A calibrated layer has QuantizeLinear and
/// DequantizeLinear around it, or before opset 13 is a QLinearConv. Any other product finds its operand's range in each
/// call.
///
/// A processor without VNNI adds the products of two neighbouring input channels in int16. Other runtimes let that
/// saturate, and ours avoids it by slower code. With `reduces_range`, the sum of such a pair of weights fits in int8.
onnx::Model quantized(const onnx::Model& model, const NameSet& layers, const Calibrations& calibrations,
                      bool reduces_range);

}  // namespace cntk::converter
