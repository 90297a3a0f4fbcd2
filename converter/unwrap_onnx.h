#pragma once

// Standard ONNX from a network that holds ONNX's nodes.

#include "converter/onnx_file.h"

namespace cntk::converter {

/// Writes the nodes of a network that are tagged as outputs.
using NetworkWriter = std::function<onnx::Model(const Network&)>;

/// The ONNX nodes as they were in their file, with what `write` makes of the other nodes between them. Empty if the
/// parts would not fit: if their opsets or element types differ, or the others look along sequences. `write` is given
/// the opset of the ONNX nodes.
std::optional<onnx::Model> unwrap_onnx(const Network& network, const std::vector<int>& outputs,
                                       const std::function<onnx::Model(const Network&, int64_t opset)>& write);

/// What `write` makes of the whole network, except that the weights of its ONNX nodes keep their names and shapes.
onnx::Model with_named_weights(Network network, const NetworkWriter& write);

}  // namespace cntk::converter
