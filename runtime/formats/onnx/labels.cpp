#include "formats/onnx/labels.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "onnx.pb.h"
#include "ops/shape_ops.h"

namespace cntk::onnx {

Value label_positions(const TensorData& texts) {
  return reshape(iota(texts.texts_size()), Shape(texts.extents().begin(), texts.extents().end()));
}

bool passes_labels_on(const NodeData& node) {
  constexpr auto kMoves = std::to_array<std::string_view>(
      {"ArrayFeatureExtractor", "Flatten", "Gather", "Identity", "Reshape", "Squeeze", "Unsqueeze"});
  return node.inputs_size() > 0 && std::ranges::count(kMoves, node.operation()) != 0;
}

Origin origin_of(const GraphData& graph, std::string name) {
  for (const NodeData& node : std::views::reverse(graph.nodes())) {
    if (node.outputs_size() == 0 || node.outputs(0) != name) continue;
    if (!passes_labels_on(node)) return {name, &node};
    name = node.inputs(0);
  }
  return {name};
}

std::vector<std::string> labels_of(const GraphData& graph, const std::string& value) {
  const auto [name, node] = origin_of(graph, value);
  if (node != nullptr) {
    const auto list = std::ranges::find(node->attributes(), "classlabels_strings", &AttributeData::name);
    if (list == node->attributes().end() || node->operation() == "ZipMap") return {};
    return {list->texts().begin(), list->texts().end()};
  }
  const auto tensor = std::ranges::find(graph.initializers(), name, &TensorData::name);
  if (tensor == graph.initializers().end()) return {};
  return {tensor->texts().begin(), tensor->texts().end()};
}

}  // namespace cntk::onnx
