#pragma once

#include "graph/graph.h"

namespace cntk::converter {

/// One of ONNX's operations, to be written as it stands. Its attributes are ONNX's, besides "operation", "dtype" and
/// "shape".
extern const Operation kVerbatim;

Value verbatim(const std::string& operation, Values inputs, const Type& result, const Attributes& attributes = {});

}  // namespace cntk::converter
