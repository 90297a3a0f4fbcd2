#pragma once

#include "formats/read.h"
#include "functions/function.h"

namespace cntk::functions {

/// An ONNX model in CNTK's operations, if it has their equivalents. Any other is one operation, whose weights are fixed
/// and whose integers are fed and given as reals.
FunctionPtr function_from_onnx(const ModelSource& source);

}  // namespace cntk::functions
