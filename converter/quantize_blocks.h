#pragma once

#include "converter/convert.h"
#include "converter/layers.h"

namespace cntk::converter {

/// Whether the layer is a product with a constant matrix on its right, or a table.
bool can_quantize_in_blocks(const onnx::NodeData& layer, const Constants& constants);

/// Puts FusedMatMul in place of each MatMul of a Transpose of a constant, so that it counts as a layer.
/// That is how exporters write tied embeddings.
void fuse_transposed_weights(onnx::Model& model);

/// The model, with ONNX Runtime's MatMulNBits and GatherBlockQuantized in place of the layers, each with the bits that
/// it is given; but small or narrow tables have 8. Layers with equal weights share one copy, which has the most bits
/// that any of them is given.
onnx::Model quantized_in_blocks(const onnx::Model& model, const std::map<std::string, int64_t>& bits_of_layers,
                                const BlockSettings& settings);

}  // namespace cntk::converter
