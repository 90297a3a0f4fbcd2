#pragma once

#include "converter/onnx_file.h"

namespace cntk::converter {

/// Writes a graph that has been padded and spelled out. With `half`, products are computed in float16.
/// Refuses with every node that has no standard form.
onnx::Model write_standard(const ModelGraph& model, int64_t opset, bool half, std::vector<std::string>& notes);

}  // namespace cntk::converter
