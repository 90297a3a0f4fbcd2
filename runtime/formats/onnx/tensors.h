#pragma once

#include "base/tensor.h"
#include "onnx.pb.h"

namespace cntk::onnx {

/// Refuses the element types that we don't compute with.
DType dtype_of(int64_t element_type);

/// Halves are widened.
Tensor read_tensor(const TensorData& tensor);

}  // namespace cntk::onnx
