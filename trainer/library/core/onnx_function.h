#pragma once

#include "formats/read.h"
#include "library/function.h"

namespace cntk::library {

/// An ONNX model in CNTK's operations, if it has their equivalents. Any other is one operation, whose weights are fixed
/// and whose integers are fed and given as reals.
FunctionPtr function_from_onnx(const Source& source);

}  // namespace cntk::library
