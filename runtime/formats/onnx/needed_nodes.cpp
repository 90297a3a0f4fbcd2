#include "formats/onnx/needed_nodes.h"

#include <algorithm>
#include <ranges>

namespace cntk::onnx {
namespace {

void add_inputs(const NodeData& node, std::set<std::string, std::less<>>& names) {
  names.insert(node.inputs().begin(), node.inputs().end());
  for (const AttributeData& attribute : node.attributes()) {
    for (const NodeData& inner : attribute.graph().nodes()) add_inputs(inner, names);
    for (const Declaration& output : attribute.graph().outputs()) names.emplace(output.name());
  }
}

}  // namespace

NeededNodes::NeededNodes(const google::protobuf::RepeatedPtrField<NodeData>& all,
                         const std::vector<std::string>& outputs)
    : names(outputs.begin(), outputs.end()) {
  const auto is_needed = [&](const std::string& name) { return !name.empty() && names.contains(name); };
  for (const NodeData& node : std::views::reverse(all)) {
    if (std::ranges::none_of(node.outputs(), is_needed)) continue;
    add_inputs(node, names);
    nodes.push_back(&node);
  }
  std::ranges::reverse(nodes);
}

}  // namespace cntk::onnx
