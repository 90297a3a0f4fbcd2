#pragma once

#include "graph/graph.h"

// The graph has no text. A classifier whose labels are text gives their positions in its list, and so does a look-up in
// a constant tensor of text. Such positions may only be moved about on their way to an output.
namespace cntk::onnx {

class GraphData;
class NodeData;
class TensorData;

/// ONNX's number for the type.
constexpr int32_t kTextType = 8;

Value label_positions(const TensorData& texts);
/// Whether the node's first result has only elements of its first operand.
bool passes_labels_on(const NodeData& node);

/// The value that another holds elements of, and the node whose first result that is, if there is one.
struct Origin {
  std::string name;
  const NodeData* node = nullptr;
};
Origin origin_of(const GraphData& graph, std::string name);

/// The list into which a value holds positions. Empty if it is not text.
std::vector<std::string> labels_of(const GraphData& graph, const std::string& value);

}  // namespace cntk::onnx
