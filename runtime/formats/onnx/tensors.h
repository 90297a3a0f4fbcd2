#pragma once

#include "base/tensor.h"
#include "formats/read.h"
#include "onnx.pb.h"

namespace cntk::onnx {

/// Refuses the element types that we don't compute with.
DType dtype_of(int64_t element_type);

int32_t element_type_of(DType dtype);

/// Empty if there is no such entry.
std::string_view entry_of(const google::protobuf::RepeatedPtrField<Entry>& entries, std::string_view key);

/// Halves are widened.
Tensor read_tensor(const TensorData& tensor, const SideFiles& side_files = {});

}  // namespace cntk::onnx
