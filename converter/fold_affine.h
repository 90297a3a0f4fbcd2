#pragma once

#include "converter/onnx_file.h"

namespace cntk::converter {

/// The model, with the batch normalisations, scales and biases that follow a convolution folded into its weights. Its
/// result can then be rounded once, after them. The values in between are gone, unless they are to be compared.
onnx::Model with_affine_steps_folded(const onnx::Model& model);

}  // namespace cntk::converter
