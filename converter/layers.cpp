#include "converter/layers.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "formats/onnx/needed_nodes.h"
#include "formats/onnx/reader.h"

namespace cntk::converter {
namespace {

struct Kind {
  std::string_view operation;
  unsigned integer_operands = 0;  ///< a bit for each
  std::string_view domain;
};

constexpr std::string_view kMicrosoft = "com.microsoft";
constexpr auto kKinds = std::to_array<Kind>({{"Conv"},
                                             {"ConvTranspose"},
                                             {"Einsum"},
                                             {"GRU", 0b10000},
                                             {"Gather", 0b10},
                                             {"Gemm"},
                                             {"LSTM", 0b10000},
                                             {"MatMul"},
                                             {"RNN", 0b10000},
                                             {"Attention", 0b1001000, kMicrosoft},
                                             {"FusedConv", 0, kMicrosoft},
                                             {"FusedGemm", 0, kMicrosoft},
                                             {"FusedMatMul", 0, kMicrosoft}});

const Kind* kind_of(const onnx::NodeData& node) {
  const auto* found = std::ranges::find_if(kKinds, [&](const Kind& kind) {
    return kind.operation == node.operation() &&
           (kind.domain.empty() ? onnx::is_standard(node.domain()) : kind.domain == node.domain());
  });
  return found == kKinds.end() ? nullptr : found;
}

bool is_any_of(const onnx::NodeData& node, std::initializer_list<std::string_view> operations) {
  return std::ranges::count(operations, node.operation()) != 0;
}

bool chooses(const onnx::NodeData& node) {
  return is_any_of(node, {"ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "TopK"});
}

bool reads_only_sizes(const onnx::NodeData& node) { return is_any_of(node, {"Shape", "Size"}); }

bool has_any(const NameSet& set, const auto& names) {
  return std::ranges::any_of(names, [&](const std::string& name) { return !name.empty() && set.contains(name); });
}

void add_layers(const onnx::GraphData& graph, const Constants* outer, const LayerTest& test,
                std::vector<Layer>& found) {
  const Constants constants(graph, outer);
  for (const onnx::NodeData& node : graph.nodes()) {
    if (const onnx::TensorData* weights = weights_of(node, constants); weights != nullptr && test(node, constants)) {
      found.push_back({key_of(node), node.name().empty() ? key_of(node) : node.name(), node.operation() == "Gather",
                       element_count(Extents(weights->extents().begin(), weights->extents().end()))});
    }
    for (const onnx::AttributeData& attribute : node.attributes()) {
      if (attribute.has_graph()) add_layers(attribute.graph(), &constants, test, found);
    }
  }
}

}  // namespace

const onnx::TensorData* weights_of(const onnx::NodeData& node, const Constants& constants) {
  // A smaller table saves next to nothing, and may hold numbers that must stay exact, such as anchors.
  constexpr int64_t kFewestRows = 128;
  constexpr int64_t kFewestColumns = 16;
  if (kind_of(node) == nullptr || std::ranges::all_of(node.outputs(), &std::string::empty)) return nullptr;
  for (int i = 0; i < std::min(node.inputs_size(), 2); ++i) {
    const onnx::TensorData* weights = constants.find(node.inputs(i));
    if (weights == nullptr || weights->extents_size() < 2 || std::ranges::count(weights->extents(), 0) != 0) continue;
    const bool is_table = i == 0 && integer_of(node, "axis", 0) == 0 && weights->extents_size() == 2 &&
                          weights->extents(0) >= kFewestRows && weights->extents(1) >= kFewestColumns;
    if (node.operation() != "Gather" || is_table) return weights;
  }
  return nullptr;
}

bool is_real_operand(const onnx::NodeData& layer, int position) {
  constexpr int kBits = 32;
  return !layer.inputs(position).empty() &&
         (position >= kBits || (kind_of(layer)->integer_operands >> position) % 2 == 0);
}

const std::string& key_of(const onnx::NodeData& layer) {
  return *std::ranges::find_if_not(layer.outputs(), &std::string::empty);
}

std::vector<Layer> layers_of(const onnx::Model& model, const LayerTest& test) {
  std::vector<Layer> found;
  add_layers(model.graph(), nullptr, test, found);
  return found;
}

NameSet values_that_decide_sizes(const onnx::GraphData& graph) {
  Names outputs;
  for (const onnx::Declaration& output : graph.outputs()) outputs.push_back(output.name());
  const onnx::NeededNodes needed(graph.nodes(), outputs);
  NameSet deciding;
  for (const onnx::NodeData* node : std::views::reverse(needed.nodes)) {
    const bool passes_on = has_any(deciding, node->outputs()) && !reads_only_sizes(*node) && !chooses(*node);
    if (passes_on || is_any_of(*node, {"ConstantOfShape", "Range"})) {
      for (const std::string& name : reads_of(*node)) deciding.insert(name);
    } else if (is_any_of(*node, {"Expand", "Reshape", "Tile"}) && node->inputs_size() > 1) {
      deciding.insert(node->inputs(1));
    }
  }
  return deciding;
}

Names values_to_compare(const onnx::Model& model, const Names& outputs) {
  const onnx::NeededNodes needed(model.graph().nodes(), outputs);
  const Constants constants(model.graph());
  const NameSet deciding = values_that_decide_sizes(model.graph());
  NameSet rounded;
  NameSet chosen;
  for (const onnx::NodeData* node : needed.nodes) {
    const Names reads = reads_of(*node);
    const bool is_layer = weights_of(*node, constants) != nullptr && !deciding.contains(key_of(*node));
    if (is_layer || (has_any(rounded, reads) && !reads_only_sizes(*node)))
      rounded.insert(node->outputs().begin(), node->outputs().end());
    if (has_any(chosen, reads) || (chooses(*node) && has_any(rounded, reads)))
      chosen.insert(node->outputs().begin(), node->outputs().end());
  }

  Names compared;
  NameSet open;  // what is yet to be stood in for
  for (const std::string& name : outputs) chosen.contains(name) ? void(open.insert(name)) : compared.push_back(name);
  for (const onnx::NodeData* node : std::views::reverse(needed.nodes)) {
    if (!has_any(open, node->outputs()) || reads_only_sizes(*node)) continue;
    if (weights_of(*node, constants) == nullptr || chosen.contains(key_of(*node))) {
      for (const std::string& name : reads_of(*node)) open.insert(name);
    } else if (std::ranges::count(compared, key_of(*node)) == 0) {
      compared.push_back(key_of(*node));
    }
  }
  return compared;
}

}  // namespace cntk::converter
