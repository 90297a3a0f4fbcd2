#pragma once

#include "formats/read.h"

namespace cntk::onnx {

bool recognises(std::string_view bytes);

struct Parsed {
  std::shared_ptr<const Model> model;
  /// Gives the model's external data.
  SideFiles side_files;
};

/// If the file has an owner, its large tensors are not copied, but become external data in the file itself.
Parsed parse(const FileBytes& file, const SideFiles& side_files);

}  // namespace cntk::onnx
