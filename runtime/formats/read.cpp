#include "formats/read.h"

#include <map>
#include <mutex>
#include <set>

#include "base/budget.h"
#include "base/error.h"
#include "base/file.h"
#include "base/file_system.h"
#include "base/inputs.h"
#include "base/text.h"
#include "formats/cntk/lowering.h"
#include "formats/cntk_v1/reader.h"
#include "formats/cntk_v2/reader.h"
#include "formats/native/reader.h"
#include "formats/onnx/parse.h"
#include "formats/onnx/reader.h"
#include "formats/onnx/tensors.h"
#include "formats/plan/reader.h"
#include "formats/stored_size.h"
#include "onnx.pb.h"

namespace cntk {
namespace {

/// They may be read much later, and must then be the files that are there now.
void open_external_data(const onnx::Model& model, const SideFiles& side_files) {
  std::set<std::string_view> names;
  for (const onnx::TensorData& tensor : model.graph().initializers()) {
    if (tensor.location() == 1) names.insert(onnx::entry_of(tensor.external(), "location"));
  }
  for (const std::string_view name : names) {
    try {
      side_files(std::string(name));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it matters only if one of its tensors is needed
    }
  }
}

}  // namespace

SideFiles side_files_of(const std::string& model_path) {
  struct Open {
    std::mutex mutex;
    std::map<std::string, MappedFile> files;
    std::map<std::string, const MappedFile*> by_name;  // as it was first resolved
  };
  // What can't be resolved is empty, and so is refused.
  const std::string folder = resolved_path(parent_of(absolute_path(model_path)));
  // In a model hub's cache, the model and its data are both links into a folder of blobs.
  const std::string resolved = parent_of(resolved_path(model_path));
  return [folder, resolved, open = std::make_shared<Open>()](const std::string& name) {
    const std::scoped_lock lock(open->mutex);
    const MappedFile*& file = open->by_name[name];
    if (file == nullptr) {
      const std::string named = join_paths(folder, name);
      const bool names_inside = is_below(named, folder);
      // Merely resolving an absolute name may reach out to another machine.
      const std::string target = names_inside || !is_absolute_path(name) ? resolved_path(named) : "";
      if (!is_below(target, folder) && !(names_inside && is_below(target, resolved)))
        fail("the external data {} is outside the model's folder", quote(name));
      file = &open->files.try_emplace(target, target).first->second;
    }
    FileBytes bytes(file->bytes(), file->owner());
    expect_unchanged(bytes);
    return bytes;
  };
}

bool looks_like_a_model(std::string_view bytes) {
  return plan::recognises(bytes) || v1::recognises(bytes) || v2::recognises(bytes) || onnx::recognises(bytes);
}

ModelSource read_source(const FileBytes& file, const SideFiles& side_files) {
  const std::string_view bytes = file.bytes;
  const Budget budget(Budget::for_loading(std::ssize(bytes)));
  if (bytes.empty()) fail("the file is empty");
  if (bytes.starts_with("version https://git-lfs")) fail("this is a Git LFS pointer, not a model; run 'git lfs pull'");
  if (plan::recognises(bytes)) {
    const plan::File saved(bytes, nullptr);
    const std::string_view model = saved.source();
    if (!onnx::recognises(model)) fail("the file is damaged: the plan holds no model");
    ModelSource source = read_source({model, file.owner});
    source.format = "plan";
    source.version = saved.version();
    return source;
  }
  if (v1::recognises(bytes)) return {"CNTK V1", v1::version_of(bytes), v1::read(bytes)};
  if (v2::recognises(bytes)) return {"CNTK V2", 2, v2::read(bytes)};
  if (!onnx::recognises(bytes)) fail("this is not a CNTK or ONNX model, or it is damaged");
  const auto [model, tensors] = onnx::parse(file, side_files);
  if (const int64_t version = onnx::opset_of(*model, native::kDomain); version != 0)
    return {"native", version, native::read(*model, tensors)};
  open_external_data(*model, tensors);
  return {"ONNX", onnx::opset_of(*model, ""), std::nullopt, model, tensors};
}

int64_t stored_size(const ModelSource& source) {
  if (!source.network) return static_cast<int64_t>(source.onnx->ByteSizeLong());
  constexpr size_t kBytesPerNode = 128;
  size_t bytes = 0;
  for (const NetworkNode& node : source.network->nodes) {
    bytes += kBytesPerNode;
    for (const auto& [name, attribute] : node.attributes.entries()) {
      if (const auto* tensor = std::get_if<Tensor>(&attribute)) bytes += tensor->bytes();
    }
  }
  return static_cast<int64_t>(bytes);
}

ModelGraph lower(const ModelSource& source, const Request& request) {
  const Budget budget(Budget::for_loading(stored_size(source)));
  return source.network ? lower(*source.network, request) : onnx::lower(*source.onnx, source.side_files, request);
}

}  // namespace cntk
