#include "converter/export/graph_builder.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "converter/repeated_fields.h"
#include "formats/onnx/tensors.h"

namespace cntk::converter {
namespace {

void drop_unused(onnx::GraphData& graph, std::set<std::string>& used) {
  for (const onnx::Declaration& output : graph.outputs()) used.emplace(output.name());
  const auto is_unused = [&](const onnx::NodeData& node) {
    return std::ranges::none_of(node.outputs(), [&](const std::string& name) { return used.contains(name); });
  };
  for (int i = graph.nodes_size() - 1; i >= 0; --i) {
    onnx::NodeData& node = *graph.mutable_nodes(i);
    if (is_unused(node)) continue;
    used.insert(node.inputs().begin(), node.inputs().end());
    for (onnx::AttributeData& attribute : *node.mutable_attributes()) {
      if (attribute.has_graph()) drop_unused(*attribute.mutable_graph(), used);
    }
  }
  remove_where(*graph.mutable_nodes(), is_unused);
  remove_where(*graph.mutable_initializers(),
               [&](const onnx::TensorData& tensor) { return !used.contains(tensor.name()); });
}

}  // namespace

onnx::Model GraphBuilder::finish() {
  std::set<std::string> used;
  drop_unused(*model.mutable_graph(), used);
  return std::move(model);
}

std::string GraphBuilder::unique_name(const std::string& wanted) {
  std::string name = wanted;
  while (!names_.emplace(name, 1).second) name = format("{}_{}", wanted, ++names_[wanted]);
  return name;
}

onnx::NodeData& GraphBuilder::add_node(std::string_view operation, const Names& inputs, const Attributes& attributes,
                                       size_t outputs) {
  onnx::NodeData& node = *graph->add_nodes();
  node.set_operation(std::string(operation));
  node.mutable_inputs()->Assign(inputs.begin(), inputs.end());
  for (size_t i = 0; i < outputs; ++i) node.add_outputs(unique_name(format("{}/{}", label, operation)));
  node.set_name(node.outputs(0));
  for (const auto& [name, value] : attributes.entries()) add_attribute(node, name, value);
  return node;
}

std::string GraphBuilder::add(std::string_view operation, const Names& inputs, const Attributes& attributes) {
  std::string result(add_node(operation, inputs, attributes, 1).outputs(0));
  if (operation == "Equal" || operation.starts_with("Less") || operation.starts_with("Greater"))
    flags_[result] = result;
  return result;
}

std::string GraphBuilder::cast(const std::string& name, DType dtype) {
  const auto flag = flags_.find(name);
  if (flag != flags_.end() && dtype == DType::boolean) return flag->second;
  std::string result =
      add("Cast", {flag == flags_.end() ? name : flag->second}, {{"to", onnx::element_type_of(dtype)}});
  if (flag != flags_.end()) flags_[result] = flag->second;
  return result;
}

std::string GraphBuilder::constant(const Tensor& tensor) {
  std::string name = unique_name(label + "/value");
  set_tensor(*model.mutable_graph()->add_initializers(), name, tensor);
  return name;
}

std::string GraphBuilder::integers(const Ints& values) {
  std::string& name = integers_[values];
  if (name.empty()) name = constant(Tensor::of(values));
  return name;
}

}  // namespace cntk::converter
