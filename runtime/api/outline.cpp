#include "api/outline.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/text.h"
#include "onnx.pb.h"

namespace cntk {
namespace {

void add_nodes(Outline& outline, const Network& network) {
  for (const NetworkNode& node : network.nodes) {
    const bool is_constant = node.operation == "Parameter" && node.attributes.integer_or("learnable", 1) == 0;
    outline.nodes.push_back({node.name,
                             node.uid,
                             is_constant ? "Constant" : node.attributes.text_or("block", node.operation),
                             {node.inputs.begin(), node.inputs.end()},
                             node.in_block});
  }
  for (const int node : listed_roots(network)) outline.roots.push_back(node);
  for (const int node : default_outputs(network)) outline.outputs.push_back(node);
}

void add_nodes(Outline& outline, const onnx::GraphData& graph) {
  std::unordered_map<std::string_view, size_t> indices;
  const auto add = [&](std::string_view name, std::string_view operation) {
    if (!name.empty() && indices.emplace(name, outline.nodes.size()).second)
      outline.nodes.push_back({std::string(name), std::string(name), std::string(operation)});
  };
  const auto append = [&](std::vector<size_t>& list, std::string_view name) {
    if (const auto found = indices.find(name); found != indices.end()) list.push_back(found->second);
  };
  for (const auto& tensor : graph.initializers()) add(tensor.name(), "Constant");
  for (const auto& input : graph.inputs()) add(input.name(), "Input");
  for (const auto& node : graph.nodes()) {
    for (const auto& output : node.outputs()) add(output, node.operation());
  }
  for (const auto& node : graph.nodes()) {
    for (const auto& output : node.outputs()) {
      if (output.empty()) continue;
      for (const auto& input : node.inputs()) append(outline.nodes[indices.at(output)].inputs, input);
    }
  }
  for (const auto& output : graph.outputs()) append(outline.roots, output.name());
  outline.outputs = outline.roots;
}

}  // namespace

std::vector<int> listed_roots(const Network& network) {
  std::vector<int> roots = network.roots;
  if (network.tags.empty()) return roots;
  for (const char* tag : {"criterion", "evaluation", "output"}) {
    for (const int node : network.tagged(tag)) {
      if (std::ranges::count(roots, node) == 0) roots.push_back(node);
    }
  }
  std::ranges::sort(roots, {}, [&](int node) { return network.nodes[node].uid; });
  return roots;
}

Outline::Outline(const ModelSource& source) {
  source.network ? add_nodes(*this, *source.network) : add_nodes(*this, source.onnx->graph());
}

size_t Outline::find(const ModelSource& source, std::string_view name) const {
  if (source.network) return find_node(*source.network, name);
  if (const auto found = std::ranges::find(nodes, name, &Node::uid); found != nodes.end()) return found - nodes.begin();
  std::vector<std::string> names;
  for (const Node& node : nodes) names.push_back(node.uid);
  fail("there is no node {}; the nearest names are {}", quote(name), nearest_names(name, names));
}

}  // namespace cntk
