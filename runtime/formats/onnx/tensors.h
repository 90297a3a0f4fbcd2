#pragma once

#include "formats/onnx/element_types.h"
#include "formats/read.h"
#include "onnx.pb.h"

namespace cntk::onnx {

/// Empty if there is no such entry.
std::string_view entry_of(const google::protobuf::RepeatedPtrField<Entry>& entries, std::string_view key);

/// The elements of a tensor whose location is another file, as they are stored.
FileBytes external_bytes(const TensorData& tensor, const SideFiles& side_files);

/// Narrow types are widened.
Tensor read_tensor(const TensorData& tensor, const SideFiles& side_files = {});
Tensor read_tensor(const SparseData& tensor, const SideFiles& side_files);

}  // namespace cntk::onnx
