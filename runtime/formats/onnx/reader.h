#pragma once

#include "formats/read.h"

namespace cntk::onnx {

constexpr int64_t kNewestOpset = 27;

/// Whether a domain is ONNX's default.
inline bool is_standard(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

/// The version of a domain that a file uses, or 0.
int64_t opset_of(const Model& file, std::string_view domain);

ModelGraph lower(const Model& file, const SideFiles& side_files, const Request& request);

}  // namespace cntk::onnx
