#include "converter/graph_editor.h"

#include <algorithm>

#include "converter/repeated_fields.h"
#include "formats/onnx/element_types.h"
#include "formats/onnx/reader.h"

namespace cntk::converter {
namespace {

bool is_constant(const onnx::NodeData& node) {
  return node.operation() == "Constant" && onnx::is_standard(node.domain()) && node.outputs_size() == 1;
}

void add_reads(const onnx::GraphData& graph, Names& names) {
  for_each_graph(graph, [&](const onnx::GraphData& each) {
    for (const onnx::NodeData& node : each.nodes())
      names.insert(names.end(), node.inputs().begin(), node.inputs().end());
    for (const onnx::Declaration& output : each.outputs()) names.push_back(output.name());
  });
}

NameSet reads_of(const onnx::GraphData& graph) {
  Names names;
  add_reads(graph, names);
  return {names.begin(), names.end()};
}

void drop_constants(onnx::GraphData& graph, const std::function<bool(const std::string&)>& is_dropped) {
  NameSet gone;
  remove_where(*graph.mutable_initializers(), [&](const onnx::TensorData& tensor) {
    return is_dropped(tensor.name()) && (gone.insert(tensor.name()), true);
  });
  remove_where(*graph.mutable_inputs(), [&](const onnx::Declaration& input) { return gone.contains(input.name()); });
  remove_where(*graph.mutable_nodes(),
               [&](const onnx::NodeData& node) { return is_constant(node) && is_dropped(node.outputs(0)); });
  for (onnx::NodeData& node : *graph.mutable_nodes()) {
    for (onnx::AttributeData& attribute : *node.mutable_attributes()) {
      if (attribute.has_graph()) drop_constants(*attribute.mutable_graph(), is_dropped);
    }
  }
}

}  // namespace

void for_each_graph(const onnx::GraphData& graph, const std::function<void(const onnx::GraphData&)>& visit) {
  visit(graph);
  for (const onnx::NodeData& node : graph.nodes()) {
    for (const onnx::AttributeData& attribute : node.attributes()) {
      if (attribute.has_graph()) for_each_graph(attribute.graph(), visit);
    }
  }
}

Names reads_of(const onnx::NodeData& node) {
  Names names(node.inputs().begin(), node.inputs().end());
  for (const onnx::AttributeData& attribute : node.attributes()) add_reads(attribute.graph(), names);
  std::erase(names, "");
  return names;
}

const onnx::AttributeData* attribute_of(const onnx::NodeData& node, std::string_view name) {
  const auto found = std::ranges::find(node.attributes(), name, &onnx::AttributeData::name);
  return found == node.attributes().end() ? nullptr : &*found;
}

int64_t integer_of(const onnx::NodeData& node, std::string_view name, int64_t absent) {
  const onnx::AttributeData* found = attribute_of(node, name);
  return found == nullptr ? absent : found->integer();
}

Readers::Readers(const onnx::GraphData& graph) {
  for (const onnx::Declaration& output : graph.outputs()) outputs.insert(output.name());
  NameSet made;
  for (const onnx::NodeData& node : graph.nodes()) {
    for (const std::string& name : reads_of(node)) {
      const bool is_only = made.contains(name) && !only_.contains(name) && !outputs.contains(name);
      only_[name] = is_only ? &node : nullptr;
    }
    made.insert(node.outputs().begin(), node.outputs().end());
  }
}

const onnx::NodeData* Readers::only_reader_of(const std::string& name) const {
  return only_.contains(name) ? only_.at(name) : nullptr;
}

Constants::Constants(const onnx::GraphData& graph, const Constants* outer) : outer_(outer) {
  for (const onnx::Declaration& input : graph.inputs()) own_[input.name()] = nullptr;
  for (const onnx::TensorData& tensor : graph.initializers()) own_[tensor.name()] = &tensor;
  for (const onnx::NodeData& node : graph.nodes()) {
    const onnx::AttributeData* value = is_constant(node) ? attribute_of(node, "value") : nullptr;
    for (const std::string& name : node.outputs()) own_[name] = value == nullptr ? nullptr : &value->tensor();
  }
}

const onnx::TensorData* Constants::find(const std::string& name) const {
  const auto found = own_.find(name);
  if (found == own_.end()) return is_outermost() ? nullptr : outer_->find(name);
  const onnx::TensorData* tensor = found->second;
  return tensor != nullptr && tensor->element_type() == onnx::element_type_of(DType::f32) ? tensor : nullptr;
}

GraphEditor::GraphEditor(const onnx::Model& source) : source_(source), result_(source) {
  for_each_graph(source.graph(), [&](const onnx::GraphData& graph) {
    for (const onnx::Declaration& input : graph.inputs()) names_.insert(input.name());
    for (const onnx::TensorData& tensor : graph.initializers()) names_.insert(tensor.name());
    for (const onnx::SparseData& tensor : graph.sparse_initializers()) names_.insert(tensor.values().name());
    for (const onnx::NodeData& node : graph.nodes()) names_.insert(node.outputs().begin(), node.outputs().end());
  });
}

onnx::Model GraphEditor::run(const Edit& edit) {
  // Before version 4 every initializer was an input too, and yet none could be fed.
  constexpr int64_t kFirstWithPlainConstants = 4;
  if (result_.ir_version() < kFirstWithPlainConstants) {
    NameSet initialized;
    for (const onnx::TensorData& tensor : source_.graph().initializers()) initialized.insert(tensor.name());
    remove_where(*result_.mutable_graph()->mutable_inputs(),
                 [&](const onnx::Declaration& input) { return initialized.contains(input.name()); });
    result_.set_ir_version(kFirstWithPlainConstants);
  }
  edit_graph(source_.graph(), *result_.mutable_graph(), nullptr, edit);
  const NameSet before = reads_of(source_.graph());
  const NameSet after = reads_of(result_.graph());
  drop_constants(*result_.mutable_graph(),
                 [&](const std::string& name) { return before.contains(name) && !after.contains(name); });
  return std::move(result_);
}

void GraphEditor::edit_graph(const onnx::GraphData& source, onnx::GraphData& target, const Constants* outer,
                             const Edit& edit) {
  const Constants constants(source, outer);
  onnx::GraphData* const outer_graph = std::exchange(graph_, &target);
  auto made_outside = std::exchange(made_, {});
  google::protobuf::RepeatedPtrField<onnx::NodeData> nodes;
  nodes.Swap(target.mutable_nodes());
  for (int i = 0; i < nodes.size(); ++i) {
    for (int k = 0; k < nodes[i].attributes_size(); ++k) {
      const onnx::AttributeData& attribute = source.nodes(i).attributes(k);
      if (attribute.has_graph())
        edit_graph(attribute.graph(), *nodes[i].mutable_attributes(k)->mutable_graph(), &constants, edit);
    }
    edit(std::move(nodes[i]), constants);
  }
  graph_ = outer_graph;
  made_ = std::move(made_outside);
}

std::string GraphEditor::unique_name(std::string name) {
  while (!names_.insert(name).second) name += '_';
  return name;
}

std::string GraphEditor::add_constant(const std::string& wanted, const Tensor& tensor) {
  std::string name = unique_name(wanted);
  set_tensor(*result_.mutable_graph()->add_initializers(), name, tensor);
  return name;
}

onnx::NodeData& GraphEditor::add(std::string_view operation, const Names& inputs, const Names& outputs) {
  onnx::NodeData& node = *graph_->add_nodes();
  node.set_operation(std::string(operation));
  node.mutable_inputs()->Assign(inputs.begin(), inputs.end());
  node.mutable_outputs()->Assign(outputs.begin(), outputs.end());
  return node;
}

std::string GraphEditor::compute(std::string_view operation, const Names& inputs, const std::string& wanted) {
  return add(operation, inputs, {unique_name(wanted)}).outputs(0);
}

void GraphEditor::add_cast(const std::string& from, DType type, const std::string& to) {
  add_attribute(add("Cast", {from}, {to}), "to", int64_t{onnx::element_type_of(type)});
}

Names GraphEditor::once(const std::string& key, const std::function<Names()>& make) {
  Names& names = made_[key];
  if (names.empty()) names = make();
  return names;
}

}  // namespace cntk::converter
