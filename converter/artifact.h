#pragma once

#include "api/load.h"

namespace cntk::converter {

/// A converted model, still in memory.
struct Artifact {
  /// The name under which the model refers to its external data.
  std::string data_name;
  std::string model;
  /// The weights, if they are too large for one protobuf.
  std::string data;
  /// What the user should know, a sentence each.
  std::vector<std::string> notes;

  /// With its data beside it. Earlier files stay as they are if there is no room for both.
  void write(const std::string& path) const;

  /// Good while the artifact is.
  ModelBytes bytes() const {
    return {model, nullptr, [this](const std::string&) { return std::string_view(data); }};
  }
};

/// A name for the data of the model at `path`. Data that is there already stays: the model that it came with may have
/// been renamed or copied, and could not be replaced at the same moment anyway.
std::string unused_data_name(const std::string& path);

/// Whoever meets such a file will take it for standard ONNX, so that is what we write there.
bool has_onnx_name(const std::string& path);

}  // namespace cntk::converter
