#pragma once

#include "converter/graph_editor.h"

// The nodes of an ONNX model whose precision can be lowered: those with constant float32 weights.
namespace cntk::converter {

/// Null unless the node is a product, a convolution, a recurrence, or a look-up in a large table.
const onnx::TensorData* weights_of(const onnx::NodeData& node, const Constants& constants);
/// Whether an operand of a layer has the type of its weights.
bool is_real_operand(const onnx::NodeData& layer, int position);
/// What a set of layers holds for it: the name of its result.
const std::string& key_of(const onnx::NodeData& layer);

struct Layer {
  std::string key;
  std::string label;  ///< for messages
  bool is_table;
  int64_t weights;
};

using LayerTest = std::function<bool(const onnx::NodeData& layer, const Constants& constants)>;
/// Those that pass the test, in the file's order, bodies included.
std::vector<Layer> layers_of(const onnx::Model& model, const LayerTest& test);

/// The values whose numbers decide the size of a tensor, as the durations of phonemes do. A rounding error there can
/// shift all that follows.
NameSet values_that_decide_sizes(const onnx::GraphData& graph);

/// The values by which to judge what lowering the layers has cost. They are the outputs, except for those that follow a
/// choice such as TopK or NonMaxSuppression, which the least error can reorder. The last layers before the choice stand
/// in for these.
Names values_to_compare(const onnx::Model& model, const Names& outputs);

}  // namespace cntk::converter
