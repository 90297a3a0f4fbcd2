#include "functions/linked_graph.h"

#include <algorithm>

namespace cntk::functions {
namespace {

bool is_batch(const Dim& size) { return size.is_symbol() && size.to_string() == kBatch; }

}  // namespace

LinkedGraph::LinkedGraph(const VariableList& roots, const DataOf& data_of) : source_(roots, Flattened::Use::linking) {
  for (const VariablePtr& variable : source_.variables) {
    if (variable->has_value()) attributes_of(*leaves_.emplace_back(variable)).set("learnable", false);
    if (!variable->named_sizes.empty()) with_named_sizes_.push_back(variable);
    const Batch* data = variable->kind == Variable::Kind::input ? data_of(variable) : nullptr;
    if (data != nullptr && data->is_sparse()) attributes_of(*variable).set("sparse", true);
  }
  if (names_hold(data_of)) return;
  for (const VariablePtr& input : std::exchange(with_named_sizes_, {})) {
    Shape sizes = input->named_sizes;
    std::ranges::replace_if(sizes, [](const Dim& size) { return size.is_symbol() && !is_batch(size); }, Dim(-1));
    attributes_of(*input).set("named_sizes", sizes);
  }
}

std::vector<int> LinkedGraph::roots(size_t first, size_t count) const {
  const auto part = std::span(source_.network.roots).subspan(first, count);
  return {part.begin(), part.end()};
}

bool LinkedGraph::names_hold(const DataOf& data_of) const {
  Sizes seen;
  for (const VariablePtr& input : with_named_sizes_) {
    const Shape& names = input->named_sizes;
    const Batch* data = data_of(input);
    for (size_t i = 0; data != nullptr && data->shape.size() >= names.size() && i < names.size(); ++i) {
      if (!names[i].is_symbol() || is_batch(names[i])) continue;
      const std::string name = names[i].to_string();
      const int64_t size = data->shape[data->shape.size() - names.size() + i];
      if (seen.has(name) && seen.get(name) != size) return false;
      seen.set(name, size);
    }
  }
  return true;
}

void LinkedGraph::fix_sizes(const DataOf& data_of) {
  for (const VariablePtr& input : source_.variables) {
    const Batch* data = input->kind == Variable::Kind::input ? data_of(input) : nullptr;
    if (data == nullptr) continue;
    const Extents given(data->shape.end() - std::ssize(attributes_of(*input).ints("shape")), data->shape.end());
    Shape sizes = to_shape(given);
    for (size_t i = 0; i < input->named_sizes.size(); ++i) {
      if (is_batch(input->named_sizes[i])) sizes[i] = input->named_sizes[i];
    }
    attributes_of(*input) = attributes_of(*input).with("shape", Ints(sizes.size(), kFree)).with("named_sizes", sizes);
  }
}

void LinkedGraph::set_learnable(const Variable& leaf) {
  Attributes& attributes = attributes_of(leaf);
  if (leaf.has_value()) attributes = attributes.with("learnable", true).with("rate", leaf.rate);
  // The gradient is dense.
  if (!leaf.has_value()) attributes.set("sparse", false);
}

bool LinkedGraph::mark_variable(const Variable& leaf, bool live) {
  const std::shared_ptr<DeviceVariable> storage = leaf.storage();
  // Whole numbers are shapes and the like, which must be known.
  const bool may_change =
      leaf.kind == Variable::Kind::parameter || (storage->version() > 0 && is_real(storage->dtype()));
  attributes_of(leaf).set("variable", live && may_change);
  return live && may_change;
}

bool LinkedGraph::is_pure() const {
  return std::ranges::none_of(source_.network.nodes, [](const NetworkNode& node) {
    const std::string& operation = node.operation;
    return node.attributes.has("code") || operation.find("Random") != std::string::npos || operation == "Assign" ||
           operation == "onnx::Bernoulli" || operation == "onnx::Multinomial";
  });
}

LinkedGraph::Fingerprint LinkedGraph::fingerprint(bool live, const Device& device) {
  Fingerprint nodes;
  for (const NetworkNode& node : source_.network.nodes)
    nodes.emplace_back(node.operation, node.name, node.inputs, node.attributes);
  const std::string device_name = device.name();
  for (const VariablePtr& leaf : leaves_) {
    const std::shared_ptr<DeviceVariable> storage = leaf->storage();
    auto& attributes = std::get<Attributes>(nodes[node_of(*leaf)]);
    if (mark_variable(*leaf, live)) {
      const Arrangement arrangement = storage->arrangement_on(device_name).value_or(Arrangement{});
      attributes.set("storage", reinterpret_cast<int64_t>(storage.get()));
      attributes.set("split", arrangement.split);
      attributes.set("permutation", arrangement.permutation);
    } else {
      folded_.emplace_back(storage, storage->version());
      attributes.set("value", storage->read());
    }
  }
  return nodes;
}

TrainingModule LinkedGraph::lower(ModuleRequest request, bool live) {
  const std::vector<NetworkNode>& nodes = source_.network.nodes;
  std::map<int, std::pair<std::shared_ptr<DeviceVariable>, uint64_t>> stored;
  for (const VariablePtr& leaf : leaves_) {
    const std::shared_ptr<DeviceVariable> storage = leaf->storage();
    stored[node_of(*leaf)] = {storage, storage->version()};
    mark_variable(*leaf, live);
  }
  for (int node = 0; node < std::ssize(nodes); ++node) {
    if (nodes[node].operation == "Input" && nodes[node].attributes.flag("sparse"))
      request.sparse_inputs.push_back(node);
    if (nodes[node].operation == "Assign") assigned_.insert(nodes[node].inputs.at(0));
  }
  request.storage_of = [&](int node) { return stored.at(node).first; };
  TrainingModule module = lower_to_module(source_.network, request);

  for (const Module::Variable& variable : module.model.variables) stored.erase(variable.source);
  folded_.clear();
  for (const auto& [node, folded] : stored) folded_.push_back(folded);
  for (const Port& port : module.model.inputs)
    inputs_.push_back(source_.variables.at(std::ranges::find(nodes, port.uid, &NetworkNode::uid) - nodes.begin()));
  source_.network = {};
  return module;
}

bool LinkedGraph::is_current(const DataOf& data_of) const {
  return has_same_settings() && names_hold(data_of) &&
         std::ranges::all_of(folded_, [](const auto& folded) { return folded.first->version() == folded.second; });
}

bool LinkedGraph::is_trained_on(const Device& device) const {
  const std::string name = device.name();
  return std::ranges::any_of(
      leaves_, [&](const VariablePtr& leaf) { return leaf->storage()->arrangement_on(name).has_value(); });
}

}  // namespace cntk::functions
