#pragma once

#include <optional>

#include "graph/graph.h"

namespace cntk::onnx {

/// The elements of a small integer vector or scalar that is computed from constants and sizes alone.
/// This is how ONNX's arithmetic on shapes leaves no trace in the graph.
std::optional<Shape> symbolic_elements(const Value& value);

}  // namespace cntk::onnx
