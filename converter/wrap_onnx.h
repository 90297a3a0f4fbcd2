#pragma once

#include "formats/read.h"

namespace cntk::converter {

/// An ONNX model as a network, with a node for each of its values, under that value's name. Its weights are parameters.
/// Its nodes stay ONNX's own: see formats/cntk/translate_onnx.h. Inputs that open_batch() finds have a batch axis.
Network wrap_onnx(const ModelSource& source);

}  // namespace cntk::converter
