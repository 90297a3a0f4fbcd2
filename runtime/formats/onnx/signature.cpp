#include "formats/onnx/signature.h"

#include <algorithm>
#include <set>

#include "formats/cntk_v1/reader.h"
#include "formats/cntk_v2/reader.h"
#include "formats/native/reader.h"
#include "formats/onnx/labels.h"
#include "formats/onnx/parse.h"
#include "formats/onnx/reader.h"
#include "formats/plan/reader.h"
#include "onnx.pb.h"

namespace cntk::onnx {
namespace {

Declared declared(const Declaration& port) {
  const Declaration::TensorType& type =
      port.type().has_maybe() ? port.type().maybe().element().tensor() : port.type().tensor();
  Declared result{.name = port.name(), .element_type = type.element_type(), .has_shape = type.has_shape()};
  for (const Declaration::Dim& dim : type.shape().dims()) {
    Declared::Size& size = result.shape.emplace_back();
    if (!dim.symbol().empty()) size = dim.symbol();
    if (dim.has_size() && dim.size() >= 0) size = dim.size();
  }
  return result;
}

void add_keys(const GraphData& graph, Declared& output) {
  const NodeData* maker = origin_of(graph, output.name).node;
  if (maker == nullptr || maker->operation() != "ZipMap") return;
  for (const AttributeData& keys : maker->attributes()) {
    if (keys.integers_size() > 0) output.keys = Ints(keys.integers().begin(), keys.integers().end());
    if (keys.texts_size() > 0) output.keys = std::vector<std::string>(keys.texts().begin(), keys.texts().end());
  }
}

}  // namespace

Signature signature_of(const FileBytes& file) {
  const std::string_view bytes = plan::recognises(file.bytes) ? plan::File(file.bytes, nullptr).source() : file.bytes;
  if (v1::recognises(bytes) || v2::recognises(bytes) || !recognises(bytes)) return {};
  const std::shared_ptr<const Model> model = parse({bytes, file.owner}, {}).model;
  if (opset_of(*model, native::kDomain) != 0) return {};

  const GraphData& graph = model->graph();
  Signature signature{.producer = model->producer(),
                      .domain = model->domain(),
                      .description = model->description(),
                      .graph_name = graph.name(),
                      .graph_description = graph.description(),
                      .version = model->has_model_version() ? model->model_version() : INT64_MAX};
  for (const Entry& entry : model->metadata()) signature.metadata[entry.key()] = entry.value();
  std::set<std::string_view> initialized;
  for (const TensorData& tensor : graph.initializers()) initialized.insert(tensor.name());
  for (const Declaration& input : graph.inputs())
    signature.inputs.emplace_back(declared(input)).has_default = initialized.contains(input.name());
  for (const Declaration& port : graph.outputs()) {
    Declared& output = signature.outputs.emplace_back(declared(port));
    output.labels = labels_of(graph, output.name);
    add_keys(graph, output);
  }
  return signature;
}

}  // namespace cntk::onnx
