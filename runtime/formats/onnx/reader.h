#pragma once

#include "formats/onnx/call_sizes.h"
#include "formats/read.h"

namespace cntk::onnx {

constexpr int64_t kNewestOpset = 29;

/// Whether a domain is ONNX's default.
inline bool is_standard(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

/// The version of a domain that a file uses, or 0.
int64_t opset_of(const Model& file, std::string_view domain);

/// The graph has a guard for whatever it assumes about sizes. Without a call, it is for the likeliest ones, and
/// OpenSize is thrown if there can be none.
ModelGraph lower(const Model& file, const SideFiles& side_files, const Request& request,
                 const CallSizes* call = nullptr);
/// For writing as ONNX, which has no guards: only those are left that decide a rank.
ModelGraph lower_for_export(const Model& file, const SideFiles& side_files, const Request& request);

/// As lower(), but a model that needs a call's sizes gives the ports that it declares, and no graph.
ModelGraph lower_or_declare(const Model& file, const SideFiles& side_files, const Request& request);
/// The inputs that the outputs need, and that have a default.
std::vector<Port> optional_inputs(const Model& file, const Request& request);

}  // namespace cntk::onnx
