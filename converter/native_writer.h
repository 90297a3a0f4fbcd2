#pragma once

#include "converter/onnx_file.h"

namespace cntk::converter {

/// Every node of a network, in the native format.
onnx::Model to_native(const Network& network);

}  // namespace cntk::converter
