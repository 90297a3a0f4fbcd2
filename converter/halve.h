#pragma once

#include "converter/layers.h"

namespace cntk::converter {

/// Whether float16 can hold all of the layer's constants.
bool fits_in_half(const onnx::NodeData& layer, const Constants& constants);

/// The model, with these layers in float16 between casts. Our own runtime keeps more precision than a cast leaves,
/// unless another cast follows; so a model that `shows_rounding` has such pairs.
onnx::Model halved(const onnx::Model& model, const NameSet& layers, bool shows_rounding = false);

/// Turns every value and constant of these types into float32.
void make_float32(onnx::Model& model, std::span<const DType> types);

}  // namespace cntk::converter
