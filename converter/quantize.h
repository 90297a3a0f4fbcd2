#pragma once

#include "converter/onnx_file.h"
#include "converter/samples.h"

namespace cntk::converter {

/// The first with a scale for each channel.
constexpr int64_t kOldestQuantizedOpset = 13;

/// Gives the products and convolutions of a standard ONNX model int8 weights and uint8 operands, in the form that
/// any runtime reads: QuantizeLinear and DequantizeLinear around the original nodes. See calibrate() for the data.
///
/// A processor without VNNI adds the products of two neighbouring input channels in int16. Other runtimes let that
/// saturate, and ours avoids it by slower code. With `reduces_range`, the sum of such a pair of weights fits in int8.
void quantize_layers(onnx::Model& model, const ModelGraph& source, const DataSet& data, bool reduces_range,
                     std::vector<std::string>& notes);

}  // namespace cntk::converter
