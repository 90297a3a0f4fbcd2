#pragma once

#include "formats/read.h"

namespace cntk::onnx {

/// The version of a domain that a file uses, or 0.
int64_t opset_of(const Model& file, std::string_view domain);

ModelGraph lower(const Model& file, const SideFiles& side_files, const Request& request);

}  // namespace cntk::onnx
