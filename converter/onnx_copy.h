#pragma once

#include "converter/onnx_file.h"

namespace cntk::converter {

/// An ONNX source as it stands, with its external data brought in. If any `nodes` are named, it is cut down to them.
/// Refuses a model that we can't run.
onnx::Model copy_of(const ModelSource& source, const std::vector<std::string>& nodes);

/// Whether it is older than today's runtimes read, or has an operation that ONNX has since withdrawn.
bool is_outdated(const onnx::Model& model);

}  // namespace cntk::converter
