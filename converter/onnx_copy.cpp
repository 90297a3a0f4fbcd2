#include "converter/onnx_copy.h"

#include <algorithm>

#include "formats/onnx/needed_nodes.h"
#include "formats/onnx/reader.h"
#include "formats/onnx/tensors.h"

namespace cntk::converter {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeData>;

void bring_in(onnx::TensorData& tensor, const SideFiles& side_files) {
  if (tensor.location() != 1) return;
  tensor.set_raw(onnx::external_bytes(tensor, side_files).bytes);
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
  google::protobuf::erase_if(*graph.mutable_inputs(), is_unused);
  google::protobuf::erase_if(*graph.mutable_initializers(), is_unused);
  google::protobuf::erase_if(*graph.mutable_sparse_initializers(),
                             [&](const onnx::SparseData& tensor) { return is_unused(tensor.values()); });
}

}  // namespace

onnx::Model copy_of(const ModelSource& source, const std::vector<std::string>& nodes) {
  const std::vector<Port> outputs = lower(source, {nodes}).outputs;
  onnx::Model model = *source.onnx;
  if (!nodes.empty()) cut(*model.mutable_graph(), outputs);
  bring_in(*model.mutable_graph(), source.side_files);
  for (onnx::FunctionData& function : *model.mutable_functions())
    bring_in(*function.mutable_nodes(), source.side_files);
  return model;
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
