#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "formats/cntk/network.h"
#include "graph/model_graph.h"

namespace cntk {

namespace onnx {
class Model;
}  // namespace onnx

/// The bytes of a file beside the model, by its relative name. They last as long as the function does.
using SideFiles = std::function<FileBytes(const std::string& name)>;

/// Gives only files inside the folder of `model_path`.
SideFiles side_files_of(const std::string& model_path);

/// A model as its file has it: one of `network` and `onnx`.
struct ModelSource {
  std::string format;
  int64_t version = 0;  ///< of the format, or ONNX's opset
  std::optional<Network> network;
  std::shared_ptr<const onnx::Model> onnx;
  SideFiles side_files;
};

bool looks_like_a_model(std::string_view bytes);

/// Recognises the format by its bytes. A plan gives the model that it was made from. If the bytes have an owner, the
/// result may keep it, and leave large tensors where they are; otherwise it does not refer to them.
ModelSource read_source(const FileBytes& file, const SideFiles& side_files = {});
inline ModelSource read_source(std::string_view bytes, const SideFiles& side_files = {}) {
  return read_source(FileBytes(bytes), side_files);
}

/// What a caller wants of a model.
struct Request {
  std::vector<std::string> outputs;  ///< names or uids; none means the model's own outputs
  bool narrow_doubles = false;
};

ModelGraph lower(const ModelSource& source, const Request& request);

}  // namespace cntk
