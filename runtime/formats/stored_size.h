#pragma once

#include <cstdint>

namespace cntk {

struct ModelSource;

/// About how many bytes the model takes in a file, for its Budget. ONNX's tensors that lie apart count when they are
/// read.
int64_t stored_size(const ModelSource& source);

}  // namespace cntk
