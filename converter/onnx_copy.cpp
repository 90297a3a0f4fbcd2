#include "converter/onnx_copy.h"

#include <algorithm>

#include "converter/repeated_fields.h"
#include "formats/onnx/needed_nodes.h"
#include "formats/onnx/reader.h"
#include "formats/onnx/tensors.h"

namespace cntk::converter {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeData>;

void bring_in(onnx::TensorData& tensor, const SideFiles& side_files) {
  if (tensor.location() != 1) return;
  tensor.set_raw(std::string(onnx::external_bytes(tensor, side_files).bytes));
  tensor.clear_location();
  tensor.clear_external();
}

void bring_in(onnx::SparseData& tensor, const SideFiles& side_files) {
  bring_in(*tensor.mutable_values(), side_files);
  bring_in(*tensor.mutable_indices(), side_files);
}

void bring_in(onnx::GraphData& graph, const SideFiles& side_files);

void bring_in(Nodes& nodes, const SideFiles& side_files) {
  for (onnx::NodeData& node : nodes) {
    for (onnx::AttributeData& attribute : *node.mutable_attributes()) {
      if (attribute.has_tensor()) bring_in(*attribute.mutable_tensor(), side_files);
      if (attribute.has_sparse()) bring_in(*attribute.mutable_sparse(), side_files);
      if (attribute.has_graph()) bring_in(*attribute.mutable_graph(), side_files);
    }
  }
}

void bring_in(onnx::GraphData& graph, const SideFiles& side_files) {
  for (onnx::TensorData& tensor : *graph.mutable_initializers()) bring_in(tensor, side_files);
  for (onnx::SparseData& tensor : *graph.mutable_sparse_initializers()) bring_in(tensor, side_files);
  bring_in(*graph.mutable_nodes(), side_files);
}

void cut(onnx::GraphData& graph, const std::vector<Port>& outputs) {
  std::vector<std::string> names;
  graph.clear_outputs();
  for (const Port& port : outputs) {
    names.push_back(port.name);
    declare(*graph.add_outputs(), port.name, {port.is_half ? DType::f16 : port.type.dtype, port.type.shape});
  }
  const onnx::NeededNodes needed(graph.nodes(), names);
  Nodes kept;
  for (const onnx::NodeData* node : needed.nodes) *kept.Add() = *node;
  graph.mutable_nodes()->Swap(&kept);
  const auto is_unused = [&](const auto& named) { return !needed.names.contains(named.name()); };
  remove_where(*graph.mutable_inputs(), is_unused);
  remove_where(*graph.mutable_initializers(), is_unused);
  remove_where(*graph.mutable_sparse_initializers(),
               [&](const onnx::SparseData& tensor) { return is_unused(tensor.values()); });
}

}  // namespace

onnx::Model copy_of(const ModelSource& source, const std::vector<std::string>& nodes) {
  const std::vector<Port> outputs = nodes.empty() ? onnx::lower_or_declare(*source.onnx, source.side_files, {}).outputs
                                                  : lower(source, {nodes}).outputs;
  onnx::Model model = *source.onnx;
  if (!nodes.empty()) cut(*model.mutable_graph(), outputs);
  bring_in(model, source.side_files);
  return model;
}

void bring_in(onnx::Model& model, const SideFiles& side_files) {
  bring_in(*model.mutable_graph(), side_files);
  for (onnx::FunctionData& function : *model.mutable_functions()) bring_in(*function.mutable_nodes(), side_files);
}

std::vector<std::string> operands_of(const onnx::NodeData& node) {
  std::vector<std::string> names(node.inputs().begin(), node.inputs().end());
  for (const onnx::AttributeData& attribute : node.attributes()) {
    const onnx::GraphData& body = attribute.graph();
    std::set<std::string> known(names.begin(), names.end());
    const auto read = [&](const std::string& name) {
      if (known.insert(name).second) names.push_back(name);
    };
    for (const onnx::Declaration& input : body.inputs()) known.insert(input.name());
    for (const onnx::TensorData& tensor : body.initializers()) known.insert(tensor.name());
    for (const onnx::SparseData& tensor : body.sparse_initializers()) known.insert(tensor.values().name());
    for (const onnx::NodeData& inner : body.nodes()) {
      std::ranges::for_each(operands_of(inner), read);
      known.insert(inner.outputs().begin(), inner.outputs().end());
    }
    for (const onnx::Declaration& output : body.outputs()) read(output.name());
  }
  std::erase(names, "");
  return names;
}

const onnx::TensorData* constant_in(const onnx::NodeData& node) {
  const bool holds_one = node.operation() == "Constant" && node.outputs_size() == 1 && node.attributes_size() == 1 &&
                         node.attributes(0).has_tensor();
  return holds_one ? &node.attributes(0).tensor() : nullptr;
}

bool names_a_size(std::string_view symbol) {
  return !symbol.empty() && symbol != "?" && symbol != "None" && symbol != "-1";
}

bool is_outdated(const onnx::Model& model) {
  constexpr int64_t kOldestInUse = 7;
  constexpr auto kWithdrawn =
      std::to_array<std::string_view>({"Affine", "ConstantFill", "ConstantLike", "Crop", "DynamicSlice", "ImageScaler",
                                       "ParametricSoftplus", "Scale", "ScaledTanh", "SpatialBN"});
  const int64_t opset = onnx::opset_of(model, "");
  return opset < kOldestInUse || std::ranges::any_of(
                                     model.graph().nodes(),
                                     [&](const onnx::NodeData& node) {
                                       return std::ranges::count(kWithdrawn, node.operation()) != 0 ||
                                              (node.operation() == "MeanVarianceNormalization" && opset < 9);
                                     });
}

}  // namespace cntk::converter
