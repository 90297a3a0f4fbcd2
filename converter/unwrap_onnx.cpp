#include "converter/unwrap_onnx.h"

#include <algorithm>
#include <list>

#include "base/error.h"
#include "converter/network_edits.h"
#include "converter/onnx_copy.h"
#include "converter/open_batch.h"
#include "converter/repeated_fields.h"
#include "formats/cntk/lowering.h"
#include "formats/cntk/translate_onnx.h"
#include "formats/onnx/labels.h"
#include "formats/onnx/reader.h"
#include "formats/onnx/tensors.h"

namespace cntk::converter {
namespace {

constexpr int64_t kOldestForOthers = 11;

/// Whether the opset lacks something that the writer has used.
bool is_too_new(const onnx::NodeData& node, int64_t opset) {
  static const std::map<std::string, int64_t> since{
      {"GreaterOrEqual", 12}, {"LessOrEqual", 12}, {"Max", 12}, {"Min", 12}, {"ScatterND", 16}};
  return since.contains(node.operation()) && opset < since.at(node.operation());
}

using Renaming = std::map<std::string, std::string>;

void rename(std::string& name, const Renaming& names) {
  if (const auto found = names.find(name); found != names.end()) name = found->second;
}

/// Bodies too.
void rename_operands(onnx::NodeData& node, const Renaming& names) {
  for (std::string& name : *node.mutable_inputs()) rename(name, names);
  for (onnx::AttributeData& attribute : *node.mutable_attributes()) {
    if (!attribute.has_graph()) continue;
    for (onnx::NodeData& inner : *attribute.mutable_graph()->mutable_nodes()) rename_operands(inner, names);
    for (onnx::Declaration& output : *attribute.mutable_graph()->mutable_outputs())
      rename(*output.mutable_name(), names);
  }
}

std::string unused(const std::string& wanted, Names& taken) {
  std::string name = wanted;
  for (size_t number = taken.size(); !taken.insert(name).second; ++number) name = format("{}_{}", wanted, number);
  return name;
}

class Unwrapper {
 public:
  Unwrapper(const Network& network, const std::vector<int>& outputs)
      : network_(network), outputs_(outputs), order_(in_order(network, outputs)), translator_(network, false) {
    lower_behind(translator_, outputs);
    for (const int node : outputs) name_node(node, unique_name(network, node));
    for (const int node : order_) {
      if (operation(node) == "Input") name_node(node, unique_name(network, node));
    }
    for (const int node : order_) name_node(node, network.nodes[node].shown_name());
    model_.mutable_graph()->set_name("model");
    model_.set_producer("cntk-convert");
  }

  std::optional<onnx::Model> unwrap(const std::function<onnx::Model(const Network&, int64_t)>& write) {
    for (const int node : order_) {
      if (is_onnx(operation(node)) && !add_onnx_node(node)) return std::nullopt;
    }
    for (const int node : outputs_) (is_onnx(operation(node)) ? given_ : wanted_).insert(node);
    std::erase_if(wanted_, [&](int node) { return operation(node) == "Input" || operation(node) == "Parameter"; });
    if (!wanted_.empty() && !add_other_nodes(write)) return std::nullopt;
    for (const int node : order_) {
      if (operation(node) == "Input") declare_node(*graph().add_inputs(), node);
      if (operation(node) == "Parameter" && (given_.contains(node) || std::ranges::count(outputs_, node) != 0))
        set_tensor(*graph().add_initializers(), names_.at(node), value_of(node));
    }
    for (const int node : outputs_) declare_node(*graph().add_outputs(), node);
    if (!sort_nodes() || is_outdated(model_)) return std::nullopt;
    return std::move(model_);
  }

 private:
  onnx::GraphData& graph() { return *model_.mutable_graph(); }
  const std::string& operation(int node) const { return network_.nodes[node].operation; }
  const Variable& variable(int node) const { return translator_.variables[node]; }

  void name_node(int node, const std::string& wanted) {
    if (!names_.contains(node)) names_[node] = unused(wanted, taken_);
  }

  DType dtype_of(int node) const {
    const Attributes& attributes = network_.nodes[node].attributes;
    return attributes.has("dtype") ? attributes.dtype("dtype") : declared_dtype(variable(node));
  }

  Tensor value_of(int node) const { return network_.nodes[node].attributes.tensor("value").converted(dtype_of(node)); }

  void declare_node(onnx::Declaration& target, int node) const {
    Type type{dtype_of(node), variable(node).value.shape()};
    if (variable(node).lead() != 0) type.shape[0] = Dim::symbol(std::string(kBatch));
    declare(target, names_.at(node), type);
    if (other_types_.contains(node)) *target.mutable_type() = other_types_.at(node);
  }

  /// False if its opsets differ from those so far.
  bool take_settings(const onnx::Model& part) {
    constexpr int64_t kInitializersNeedNoInput = 4;
    model_.set_ir_version(std::max({model_.ir_version(), part.ir_version(), kInitializersNeedNoInput}));
    for (const onnx::Model::Opset& opset : part.opsets()) {
      const int64_t known = onnx::opset_of(model_, onnx::is_standard(opset.domain()) ? "" : opset.domain());
      if (known == 0) *model_.add_opsets() = opset;
      if (known != 0 && known != opset.version()) return false;
    }
    if (model_.metadata().empty()) *model_.mutable_metadata() = part.metadata();
    if (model_.functions().empty()) *model_.mutable_functions() = part.functions();
    const auto bytes = &onnx::FunctionData::SerializeAsString;
    return part.functions().empty() || std::ranges::equal(model_.functions(), part.functions(), {}, bytes, bytes);
  }

  /// The initializers that a node holds itself. Those of several nodes are written once.
  void add_stored(const onnx::GraphData& part, Renaming& operands) {
    const auto is_new = [&](const std::string& name, std::string bytes) {
      const auto [entry, added] = stored_.try_emplace(std::move(bytes));
      if (added) entry->second = unused(name, taken_);
      operands[name] = entry->second;
      return added;
    };
    for (const onnx::TensorData& tensor : part.initializers()) {
      if (is_new(tensor.name(), tensor.SerializeAsString()))
        (*graph().add_initializers() = tensor).set_name(operands[tensor.name()]);
    }
    for (const onnx::SparseData& tensor : part.sparse_initializers()) {
      if (is_new(tensor.values().name(), tensor.SerializeAsString()))
        (*graph().add_sparse_initializers() = tensor).mutable_values()->set_name(operands[tensor.values().name()]);
    }
  }

  bool add_onnx_node(int index) {
    const NetworkNode& node = network_.nodes[index];
    onnx::Model part;
    parse_onnx_part(node, part);
    if (!take_settings(part)) return false;
    const onnx::NodeData& original = part.graph().nodes(0);
    const auto [entry, is_new] = written_.try_emplace({original.SerializeAsString(), node.inputs});
    if (is_new) {
      Renaming operands;
      for (int i = 0; i < part.graph().inputs_size(); ++i) {
        const onnx::Declaration& declared = part.graph().inputs(i);
        const int operand = node.inputs[i];
        const int32_t type = declared.type().tensor().element_type();
        if (type != 0 && type != onnx::element_type_of(dtype_of(operand))) return false;
        operands[declared.name()] = names_.at(operand);
        (is_onnx(operation(operand)) || operation(operand) == "Parameter" ? given_ : wanted_).insert(operand);
      }
      add_stored(part.graph(), operands);
      entry->second = &nodes_.emplace_back(original);
      rename_operands(*entry->second, operands);
      for (std::string& name : *entry->second->mutable_outputs()) {
        if (!name.empty()) name = unused(name, taken_);
      }
    }
    const int64_t number = node.attributes.integer_or("output", 0);
    const onnx::Declaration& output = part.graph().outputs(static_cast<int>(number));
    const onnx::Declaration::Type& type = output.type();
    if (output.has_type() && (!type.has_tensor() || type.tensor().element_type() == onnx::kTextType))
      other_types_[index] = type;
    const auto position =
        static_cast<int>(std::ranges::find(original.outputs(), output.name()) - original.outputs().begin());
    if (!placed_.emplace(entry->second, position).second) {
      // A clone on the same operands.
      onnx::NodeData& alias = nodes_.emplace_back();
      alias.set_operation("Identity");
      alias.add_inputs(entry->second->outputs(position));
      alias.add_outputs(names_.at(index));
    } else {
      entry->second->set_outputs(position, names_.at(index));
    }
    return true;
  }

  /// The network, with an input in place of each ONNX node.
  Network other_nodes() const {
    Network rest{network_.nodes};
    for (const int index : order_) {
      NetworkNode& node = rest.nodes[index];
      node.uid = node.name = names_.at(index);
      if (!is_onnx(node.operation)) continue;
      const Variable& result = variable(index);
      Shape sample = result.sample();
      for (Dim& size : sample) size = size.is_constant() || size.is_symbol() ? size : -1;
      node = {"Input", node.uid, node.name, {}, input_attributes(result.value.dtype(), sample, result.lead() != 0)};
      if (result.axes == Variable::Axes::sequence) node.attributes.set("axis", axis_name(result));
    }
    rest.tags["output"] = rest.roots = {wanted_.begin(), wanted_.end()};
    return cut(rest, rest.roots);
  }

  std::string axis_name(const Variable& frames) const {
    for (const int node : order_) {
      if (operation(node) == "Input" && variable(node).axis == frames.axis)
        return network_.nodes[node].attributes.text("axis");
    }
    return frames.axis.frames.to_string();
  }

  bool add_other_nodes(const std::function<onnx::Model(const Network&, int64_t)>& write) {
    const int64_t opset = onnx::opset_of(model_, "");
    if (opset < kOldestForOthers || std::ranges::any_of(order_, [&](int node) { return is_half(dtype_of(node)); }))
      return false;
    onnx::Model rest = write(other_nodes(), opset);
    onnx::GraphData& made = *rest.mutable_graph();
    const auto is_ours = [&](const onnx::Declaration& input) {
      return std::ranges::any_of(names_, [&](const auto& each) { return each.second == input.name(); });
    };
    // It has lengths as an input of its own if it pads sequences.
    if (!std::ranges::all_of(made.inputs(), is_ours) || made.outputs_size() != std::ssize(wanted_)) return false;
    if (std::ranges::any_of(made.nodes(), [&](const onnx::NodeData& node) { return is_too_new(node, opset); }))
      return false;
    Renaming names;
    for (const onnx::Declaration& output : made.outputs()) names[output.name()] = output.name();
    const auto make_unique = [&](std::string& name) {
      if (!names.contains(name)) name = names[name] = unused(name, taken_);
    };
    for (onnx::TensorData& tensor : *made.mutable_initializers()) {
      make_unique(*tensor.mutable_name());
      *graph().add_initializers() = std::move(tensor);
    }
    for (onnx::NodeData& node : *made.mutable_nodes()) {
      rename_operands(node, names);
      for (std::string& name : *node.mutable_outputs()) make_unique(name);
      nodes_.push_back(std::move(node));
    }
    return true;
  }

  /// Each part is in order by itself, so every sweep gets past a border between them.
  bool sort_nodes() {
    Names known;
    Names labels;
    for (const onnx::Declaration& input : graph().inputs()) known.insert(input.name());
    for (const onnx::TensorData& tensor : graph().initializers()) known.insert(tensor.name());
    for (const auto& [bytes, name] : stored_) known.insert(name);
    const auto place = [&](onnx::NodeData& node) {
      if (!std::ranges::all_of(operands_of(node), [&](const std::string& name) { return known.contains(name); }))
        return false;
      known.insert(node.outputs().begin(), node.outputs().end());
      if (!node.name().empty()) node.set_name(unused(node.name(), labels));
      *graph().add_nodes() = std::move(node);
      return true;
    };
    while (nodes_.remove_if(place) != 0) {
    }
    return nodes_.empty();
  }

  const Network& network_;
  const std::vector<int>& outputs_;
  std::vector<int> order_;
  Translator translator_;
  std::map<int, std::string> names_;
  std::map<int, onnx::Declaration::Type> other_types_;  // of outputs that are text, sequences or maps in the file
  Names taken_;
  Renaming stored_;       // the names of initializers, by their bytes
  std::set<int> given_;   // parameters and ONNX nodes that ONNX nodes or the caller read
  std::set<int> wanted_;  // the other nodes that they read
  std::list<onnx::NodeData> nodes_;
  std::map<std::pair<std::string, std::vector<int>>, onnx::NodeData*> written_;  // by the original, and its operands
  std::set<std::pair<const onnx::NodeData*, int>> placed_;                       // the outputs that nodes have named
  onnx::Model model_;
};

}  // namespace

std::optional<onnx::Model> unwrap_onnx(const Network& network, const std::vector<int>& outputs,
                                       const std::function<onnx::Model(const Network&, int64_t)>& write) {
  return Unwrapper(network, outputs).unwrap(write);
}

// Nothing folds an input.
onnx::Model with_named_weights(Network network, const NetworkWriter& write) {
  std::map<std::string, Tensor> weights;
  for (size_t user = 0; user < network.nodes.size(); ++user) {
    for (const int64_t position : network.nodes[user].attributes.ints_or("weights", {})) {
      const int index = network.nodes[user].inputs.at(position);
      NetworkNode& node = network.nodes[index];
      if (node.operation != "Parameter") continue;
      const DType dtype = node.attributes.dtype("dtype");
      const Tensor& value = weights[unique_name(network, index)] = node.attributes.tensor("value").converted(dtype);
      node.operation = "Input";
      node.attributes = input_attributes(dtype, to_shape(value.extents()), false);
    }
  }
  onnx::Model model = write(network);
  onnx::GraphData& graph = *model.mutable_graph();
  remove_where(*graph.mutable_inputs(), [&](const onnx::Declaration& input) {
    if (weights.contains(input.name())) set_tensor(*graph.add_initializers(), input.name(), weights.at(input.name()));
    return weights.contains(input.name());
  });
  return model;
}

}  // namespace cntk::converter
