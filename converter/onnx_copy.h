#pragma once

#include "converter/onnx_file.h"

namespace cntk::converter {

/// An ONNX source as it stands, with its external data brought in. If any `nodes` are named, it is cut down to them.
/// Refuses a model that we can't run.
onnx::Model copy_of(const ModelSource& source, const std::vector<std::string>& nodes);

/// Moves external data into the model itself.
void bring_in(onnx::Model& model, const SideFiles& side_files);

/// The names that a node reads: its inputs, and then once each what its bodies read from outside.
std::vector<std::string> operands_of(const onnx::NodeData& node);
/// Null unless it is a Constant that holds a tensor.
const onnx::TensorData* constant_in(const onnx::NodeData& node);
/// Exporters write some names for any size that they don't know, so two of those need not be equal.
bool names_a_size(std::string_view symbol);

/// Whether it is older than today's runtimes read, or has an operation that ONNX has since withdrawn.
bool is_outdated(const onnx::Model& model);

}  // namespace cntk::converter
