#include "formats/onnx/reader.h"

#include <algorithm>
#include <climits>
#include <map>
#include <set>

#include <utility>
#include "base/error.h"
#include "base/text.h"
#include "formats/onnx/import.h"
#include "formats/onnx/symbolic_elements.h"
#include "formats/onnx/tensors.h"
#include "ops/leaves.h"
#include "ops/movement.h"
#include "ops/products.h"
#include "ops/reductions.h"

namespace cntk::onnx {
namespace {

bool is_standard(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

Attributes attributes_of(const NodeData& node) {
  Attributes attributes;
  for (const AttributeData& given : node.attributes()) {
    Attribute value = Ints(given.integers().begin(), given.integers().end());
    if (given.has_real() || given.kind() == 1) value = given.real();
    if (given.has_integer() || given.kind() == 2) value = given.integer();
    if (given.has_text()) value = std::string(given.text());
    if (given.has_tensor()) value = read_tensor(given.tensor());
    if (given.reals_size() > 0)
      value = Tensor::copy_of(given.reals().data(), DType::f32, {given.reals_size()}, DType::f32);
    if (given.texts_size() > 0) value = join({given.texts().begin(), given.texts().end()}, " ");
    attributes.set(given.name(), std::move(value));
  }
  return attributes;
}

std::string label_of(const NodeData& node) {
  return std::string(node.name().empty() && node.outputs_size() > 0 ? node.outputs(0) : node.name());
}

/// Whether the first axis of every input counts samples that have nothing to do with each other.
bool rows_are_samples(const Graph& graph) {
  if (graph.inputs.empty() || graph.inputs[0].rank() == 0 || !graph.inputs[0].dim(0).is_symbol()) return false;
  const Dim batch = graph.inputs[0].dim(0);
  const auto mentions = [&](const Dim& dim) { return dim.substitute(batch.to_string(), 0) != dim; };
  const auto has_rows = [&](const Value& value) {
    return value.rank() > 0 && value.dim(0) == batch && std::ranges::none_of(axes_of(value.shape(), 1), mentions);
  };
  const auto keeps_rows = [&](const NodePtr& node) {
    if (std::ranges::none_of(node->inputs(), has_rows)) return true;
    const bool along_rows =
        (node->attributes().integer_or("axis", -1) == 0 || (node->is(op::softmax) && node->input(0).rank() == 1)) &&
        has_rows(node->input(0));
    return !along_rows && std::ranges::all_of(outputs_of(node), has_rows);
  };
  return std::ranges::all_of(graph.inputs, has_rows) && std::ranges::all_of(graph.outputs, has_rows) &&
         std::ranges::all_of(sorted_nodes(graph.outputs), keeps_rows);
}

class Reader {
 public:
  Reader(const Model& file, const SideFiles& side_files, const Request& request)
      : graph_(file.graph()), side_files_(side_files), request_(request), opset_(opset_of(file, "")) {
    if (opset_ == 0 && file.ir_version() >= 3) fail("the file is truncated or damaged: it names no opset");
  }

  ModelGraph read() {
    std::vector<std::string> outputs = request_.outputs;
    if (outputs.empty()) {
      for (const Declaration& output : graph_.outputs()) outputs.emplace_back(output.name());
    }
    if (outputs.empty()) fail("the file is truncated or damaged: it has no outputs");
    const std::vector<const NodeData*> nodes = nodes_behind(outputs);
    refuse_unsupported(nodes);
    read_leaves();
    for (const NodeData* node : nodes) read_node(*node);
    for (const std::string& name : outputs) {
      const Value& value = value_called(name);
      model_.outputs.push_back({name, name, Layout::tensor, value.type(), model_.add_output(value)});
      model_.outputs.back().is_half = std::ranges::any_of(graph_.outputs(), [&](const Declaration& declared) {
        return declared.name() == name && declared.type().tensor().element_type() == element_type_of(DType::f16);
      });
    }

    if (!rows_are_samples(model_.graph)) {
      model_.batching = Batching::single;
      return std::move(model_);
    }
    for (auto* ports : {&model_.inputs, &model_.outputs}) {
      for (Port& port : *ports) port.layout = Layout::batch;
    }
    return std::move(model_);
  }

 private:
  std::vector<const NodeData*> nodes_behind(const std::vector<std::string>& outputs) {
    needed_.insert(outputs.begin(), outputs.end());
    std::vector<const NodeData*> nodes;
    for (auto node = graph_.nodes().rbegin(); node != graph_.nodes().rend(); ++node) {
      if (std::ranges::none_of(node->outputs(),
                               [&](const std::string& name) { return !name.empty() && needed_.contains(name); }))
        continue;
      mark_inputs(*node);
      nodes.push_back(&*node);
    }
    std::ranges::reverse(nodes);
    return nodes;
  }

  void mark_inputs(const NodeData& node) {
    needed_.insert(node.inputs().begin(), node.inputs().end());
    for (const AttributeData& attribute : node.attributes()) {
      for (const NodeData& inner : attribute.graph().nodes()) mark_inputs(inner);
      for (const Declaration& output : attribute.graph().outputs()) needed_.emplace(output.name());
    }
  }

  void refuse_unsupported(const std::vector<const NodeData*>& nodes) const {
    std::map<std::string, std::string> first_of_kind;
    for (const NodeData* node : nodes) {
      if (is_standard(node->domain()) && find_import(node->operation()) != nullptr) continue;
      first_of_kind.emplace(
          is_standard(node->domain()) ? node->operation() : format("{}.{}", node->domain(), node->operation()),
          label_of(*node));
    }
    std::vector<std::string> lines;
    for (const auto& [operation, label] : first_of_kind)
      lines.push_back(format("{} (node {})", quote(operation), quote(label)));
    if (!lines.empty()) refuse("these operations of opset {} are not supported: {}", opset_, join(lines));
  }

  DType working_type(DType stored) {
    if (is_real(stored) && stored != DType::f32) model_.precision = stored;
    return stored == DType::f64 && request_.narrow_doubles ? DType::f32 : computed_as(stored);
  }

  void read_initializers(const GraphData& graph) {
    for (const TensorData& tensor : graph.initializers()) {
      if (needed_.contains(tensor.name()))
        values_[tensor.name()] =
            constant(read_tensor(tensor, side_files_).converted(working_type(dtype_of(tensor.element_type()))));
    }
  }

  void read_leaves() {
    read_initializers(graph_);
    for (const Declaration& declared : graph_.inputs()) {
      const std::string name(declared.name());
      if (!needed_.contains(name) || values_.contains(name)) continue;
      const Declaration::TensorType& tensor = declared.type().tensor();
      if (!tensor.has_shape()) refuse("the input {} is not a tensor of a known rank", quote(name));
      Type type{working_type(dtype_of(tensor.element_type()))};
      for (const Declaration::Dim& dim : tensor.shape().dims()) {
        // Exporters write these names for any size that they don't know, so two of them need not be equal.
        const bool unnamed = dim.symbol().empty() || dim.symbol() == "?" || dim.symbol() == "None";
        const bool fixed = dim.has_size() && dim.size() >= 0;
        type.shape.push_back(fixed ? Dim(dim.size())
                                   : Dim::symbol(unnamed ? format("{}.{}", name, type.shape.size()) : dim.symbol()));
      }
      const Value& value = values_[name] = input(type);
      label_new_nodes({value}, name);
      model_.inputs.push_back({name, name, Layout::tensor, type, model_.add_input(value)});
      model_.inputs.back().is_half = is_half(dtype_of(tensor.element_type()));
    }
  }

  Values read_body(const GraphData& body, const Values& arguments, const std::function<Value(const Value&)>& capture) {
    if (body.inputs_size() != std::ssize(arguments))
      fail("the body takes {} inputs, not {}", body.inputs_size(), arguments.size());
    const auto outer = std::exchange(values_, {});
    for (int i = 0; i < body.inputs_size(); ++i) values_[body.inputs(i).name()] = arguments[i];
    read_initializers(body);
    const auto bring_in = [&](const std::string& name) {
      if (!values_.contains(name) && outer.contains(name))
        values_[name] = symbolic_elements(outer.at(name)) ? outer.at(name) : capture(outer.at(name));
    };
    for (const NodeData& node : body.nodes()) {
      refuse_unsupported({&node});
      std::ranges::for_each(node.inputs(), bring_in);
      read_node(node);
    }
    Values results;
    for (const Declaration& output : body.outputs()) {
      bring_in(output.name());
      results.push_back(value_called(output.name()));
    }
    values_ = outer;
    return results;
  }

  void read_node(const NodeData& node) {
    with_context(format("node {} ({}, opset {})", quote(label_of(node)), node.operation(), opset_),
                 [&] { import_node(node); });
  }

  void import_node(const NodeData& node) {
    Values operands;
    for (const std::string& name : node.inputs()) operands.push_back(name.empty() ? Value{} : value_called(name));
    Site site(node.operation(), opset_, std::move(operands), attributes_of(node));
    site.narrows_doubles = request_.narrow_doubles;
    site.unique_name = format("measured.{}", nodes_read_++);
    site.read_body = [&](const Values& arguments, const auto& capture) {
      const auto body =
          std::ranges::find_if(node.attributes(), [](const AttributeData& given) { return given.has_graph(); });
      if (body == node.attributes().end()) fail("the body is missing");
      return read_body(body->graph(), arguments, capture);
    };
    site.reading("consumed_inputs");
    const Values results = find_import(node.operation())->import(site);
    site.refuse_unread_attributes();
    label_new_nodes(results, label_of(node));
    for (int i = 0; i < node.outputs_size(); ++i) {
      if (i < std::ssize(results)) {
        values_[node.outputs(i)] = results[i];
      } else if (!node.outputs(i).empty() && needed_.contains(node.outputs(i))) {
        refuse("output {} is not supported", i + 1);
      }
    }
  }

  const Value& value_called(const std::string& name) const {
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    std::vector<std::string> names;
    for (const NodeData& node : graph_.nodes()) names.insert(names.end(), node.outputs().begin(), node.outputs().end());
    fail("there is no value {}; the nearest names are {}", quote(name), nearest_names(name, names));
  }

  const GraphData& graph_;
  const SideFiles& side_files_;
  const Request& request_;
  int64_t opset_;
  int nodes_read_ = 0;
  std::set<std::string, std::less<>> needed_;
  std::map<std::string, Value, std::less<>> values_;
  ModelGraph model_;
};

}  // namespace

int64_t opset_of(const Model& file, std::string_view domain) {
  for (const Model::Opset& opset : file.opsets()) {
    if (domain.empty() ? is_standard(opset.domain()) : opset.domain() == domain) return opset.version();
  }
  return 0;
}

ModelGraph lower(const Model& file, const SideFiles& side_files, const Request& request) {
  return Reader(file, side_files, request).read();
}

}  // namespace cntk::onnx
