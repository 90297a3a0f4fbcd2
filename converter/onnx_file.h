#pragma once

// What the native and the standard writer share.

#include "converter/artifact.h"
#include "onnx.pb.h"

namespace cntk::converter {

using Entries = google::protobuf::RepeatedPtrField<onnx::Entry>;

onnx::Model new_model(int64_t opset);
void add_entry(Entries& entries, std::string_view key, std::string_view value);
void set_tensor(onnx::TensorData& target, std::string_view name, const Tensor& tensor);
void declare(onnx::Declaration& target, std::string_view name, const Type& type);

/// A real number is kept exactly, as a float64 tensor, if `exact`; otherwise as ONNX's float.
void add_attribute(onnx::NodeData& node, std::string_view name, const Attribute& value, bool exact = false);

/// Serialises the model. If it would be over `limit` bytes, its larger tensors become the artifact's data.
void store(onnx::Model& model, Artifact& artifact, size_t limit);

/// Whether float16 can hold every finite element.
bool fits_in_half(const Tensor& tensor);

}  // namespace cntk::converter
