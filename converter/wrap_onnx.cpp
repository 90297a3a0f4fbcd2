#include "converter/wrap_onnx.h"

#include <algorithm>
#include <climits>
#include <ranges>

#include "base/budget.h"
#include "base/error.h"
#include "base/text.h"
#include "converter/network_edits.h"
#include "converter/onnx_copy.h"
#include "converter/open_batch.h"
#include "formats/cntk/translate_onnx.h"
#include "formats/onnx/labels.h"
#include "formats/onnx/tensors.h"
#include "formats/stored_size.h"

namespace cntk::converter {
namespace {

bool is_batch_normalization(const onnx::NodeData& node) {
  return node.operation() == "BatchNormalization" || node.operation() == "SpatialBN";
}

/// How many operands of a node come before its settings.
int data_operands(const onnx::NodeData& node) {
  static const Names after_none{"ConstantOfShape", "NonMaxSuppression", "OneHot", "Range", "Shape", "Size"};
  static const Names after_one{"CastLike",    "Clip",  "Dropout", "Expand",  "Gather", "GridSample", "MatMulBnb4",
                               "MatMulNBits", "Pad",   "Pow",     "Reshape", "Resize", "RoiAlign",   "RotaryEmbedding",
                               "STFT",        "Slice", "Tile",    "Upsample"};
  const std::string& operation = node.operation();
  const bool is_quantized =
      operation.starts_with('Q') ? operation != "QuickGelu" : operation.find("uantize") != std::string::npos;
  if (is_batch_normalization(node)) return 3;
  return after_none.contains(operation) ? 0 : after_one.contains(operation) || is_quantized ? 1 : INT_MAX;
}

/// What attention adds to the scores that it must not see.
bool is_mask(const Tensor& tensor) {
  constexpr float kHighest = -1e9;
  const Tensor numbers = tensor.converted(DType::f32);
  return std::ranges::any_of(std::span(numbers.data<float>(), numbers.size()), [](float x) { return x <= kHighest; });
}

/// Others stay with the nodes that read them, as they are stored.
bool suits_a_parameter(const onnx::TensorData& tensor) {
  const int32_t type = tensor.element_type();
  return type != onnx::kTextType && (onnx::narrow_type(type) == nullptr || onnx::is_half_type(type));
}

bool may_be_weights(const onnx::TensorData& tensor) {
  return suits_a_parameter(tensor) && is_real(onnx::dtype_of(tensor.element_type())) && tensor.extents_size() > 0;
}

/// The values that some node computes with, as opposed to those that only ever steer one. The frequencies of a position
/// encoding steer too: they make angles of nothing but sizes and whole numbers.
Names used_as_data(const onnx::GraphData& graph) {
  const Names from_data = computed_from_data(graph);
  Names tables, features, positions;
  for (const onnx::TensorData& tensor : graph.initializers()) {
    if (may_be_weights(tensor)) tables.insert(tensor.name());
  }
  for (const onnx::Declaration* input : fed_inputs(graph)) {
    const int32_t type = input->type().tensor().element_type();
    (type != onnx::element_type_of(DType::i64) && type != onnx::element_type_of(DType::i32) ? features : positions)
        .insert(input->name());
  }
  for (const onnx::NodeData& node : graph.nodes()) {
    if (node.outputs().empty() || node.inputs().empty()) continue;
    if (node.operation() == "Shape" || node.operation() == "Range") positions.insert(node.outputs(0));
    if (node.operation() == "Gather" && tables.contains(node.inputs(0)) && from_data.contains(node.outputs(0)))
      features.insert(node.outputs(0));
  }
  features = computed_from(graph, std::move(features));
  positions = computed_from(graph, std::move(positions));

  Names used = features;
  for (const onnx::Declaration& output : graph.outputs()) used.insert(output.name());
  for (const onnx::NodeData& node : std::views::reverse(graph.nodes())) {
    if (std::ranges::none_of(node.outputs(), [&](const std::string& name) { return used.contains(name); })) continue;
    const bool encodes_positions = (node.operation() == "Sin" || node.operation() == "Cos") &&
                                   positions.contains(node.outputs(0)) && !features.contains(node.outputs(0));
    const int count = encodes_positions ? 0 : data_operands(node);
    const std::vector<std::string> read = count < node.inputs_size()
                                              ? std::vector(node.inputs().begin(), node.inputs().begin() + count)
                                              : operands_of(node);
    used.insert(read.begin(), read.end());
  }
  return used;
}

class Wrapper {
 public:
  Wrapper(const Batched& batched, const SideFiles& side_files)
      : file_(batched.model),
        graph_(file_.graph()),
        side_files_(side_files),
        mixes_rows_(batched.mixes_rows),
        used_as_data_(used_as_data(graph_)),
        stores_weights_in_nodes_(std::ranges::none_of(graph_.initializers(), may_be_weights)) {
    for (const onnx::TensorData& tensor : graph_.initializers()) initializers_[tensor.name()] = &tensor;
    for (const onnx::Declaration& output : graph_.outputs()) outputs_.insert(output.name());
  }

  Network wrap() {
    for (const onnx::Declaration* input : fed_inputs(graph_))
      with_context("input " + quote(input->name()), [&] { add_input(*input); });
    for (const onnx::NodeData& node : graph_.nodes()) {
      const onnx::TensorData* weights = weights_in(node);
      weights != nullptr ? add_parameter(node.outputs(0), *weights) : add_node(node);
    }
    for (const onnx::Declaration& output : graph_.outputs()) network_.roots.push_back(node_called(output.name()));
    network_.tags["output"] = network_.roots;
    return std::move(network_);
  }

 private:
  void add(const std::string& name, NetworkNode node) {
    node.name = name;
    if (node.uid.empty()) node.uid = name;
    nodes_[name] = static_cast<int>(network_.nodes.size());
    network_.nodes.push_back(std::move(node));
  }

  void add_input(const onnx::Declaration& input) {
    const onnx::Declaration::TensorType& type =
        input.type().has_maybe() ? input.type().maybe().element().tensor() : input.type().tensor();
    if (!type.has_shape()) refuse("it is not a tensor of a known rank, which is not supported");
    const auto& sizes = type.shape().dims();
    const bool has_batch = !sizes.empty() && sizes[0].symbol() == kBatch;
    Shape sample;
    for (const onnx::Declaration::Dim& size : sizes | std::views::drop(has_batch ? 1 : 0)) {
      const bool is_fixed = size.has_size() && size.size() >= 0;
      sample.push_back(is_fixed ? size.size() : names_a_size(size.symbol()) ? Dim::symbol(size.symbol()) : Dim(-1));
    }
    element_types_[input.name()] = type.element_type();
    network_.tags["feature"].push_back(static_cast<int>(network_.nodes.size()));
    add(input.name(),
        {.operation = "Input", .attributes = input_attributes(onnx::dtype_of(type.element_type()), sample, has_batch)});
  }

  /// PyTorch stores weights that are equal only once, and makes the others by Identity.
  const onnx::TensorData* weights_in(const onnx::NodeData& node) const {
    const onnx::TensorData* tensor = stores_weights_in_nodes_ ? constant_in(node) : nullptr;
    if (node.operation() == "Identity" && node.inputs_size() == 1 && node.outputs_size() == 1 &&
        initializers_.contains(node.inputs(0)))
      tensor = initializers_.at(node.inputs(0));
    return tensor != nullptr && may_be_weights(*tensor) && !outputs_.contains(node.outputs(0)) ? tensor : nullptr;
  }

  void add_parameter(const std::string& name, const onnx::TensorData& tensor) {
    const Tensor value = onnx::read_tensor(tensor, side_files_);
    const bool learns = may_be_weights(tensor) && value.size() > 0 && used_as_data_.contains(name) && !is_mask(value);
    element_types_[name] = tensor.element_type();
    add(name, {.operation = "Parameter",
               .attributes = {{"value", value},
                              {"dtype", onnx::dtype_of(tensor.element_type())},
                              {"learnable", learns},
                              {"rate", learns ? 1.0 : 0.0}}});
  }

  int node_called(const std::string& name) {
    if (nodes_.contains(name)) return nodes_.at(name);
    if (!initializers_.contains(name))
      fail("the value {} is missing, or is read before the node that makes it", quote(name));
    add_parameter(name, *initializers_.at(name));
    return nodes_.at(name);
  }

  /// Gives the part an initializer that does not suit a parameter. False if the name is not one.
  bool add_stored(const std::string& name, onnx::GraphData& part) const {
    const auto sparse = std::ranges::find(graph_.sparse_initializers(), name,
                                          [](const onnx::SparseData& tensor) { return tensor.values().name(); });
    const bool is_dense = initializers_.contains(name) && !suits_a_parameter(*initializers_.at(name));
    if (is_dense) *part.add_initializers() = *initializers_.at(name);
    if (sparse != graph_.sparse_initializers().end()) *part.add_sparse_initializers() = *sparse;
    return is_dense || sparse != graph_.sparse_initializers().end();
  }

  onnx::Model part_for(const onnx::NodeData& node) {
    onnx::Model part;
    part.set_ir_version(file_.ir_version());
    *part.mutable_opsets() = file_.opsets();
    onnx::GraphData& graph = *part.mutable_graph();
    *graph.add_nodes() = node;
    for (const std::string& name : operands_of(node)) {
      if (add_stored(name, graph)) continue;
      node_called(name);
      onnx::Declaration& input = *graph.add_inputs();
      input.set_name(name);
      if (element_types_.contains(name))
        input.mutable_type()->mutable_tensor()->set_element_type(element_types_.at(name));
    }
    for (const std::string& name : node.outputs()) {
      if (!name.empty()) graph.add_outputs()->set_name(name);
      if (!outputs_.contains(name)) continue;
      *graph.mutable_outputs()->rbegin() = *std::ranges::find(graph_.outputs(), name, &onnx::Declaration::name);
      *part.mutable_metadata() = file_.metadata();
    }
    const auto is_called = [&](const onnx::FunctionData& function) { return function.name() == node.operation(); };
    if (std::ranges::any_of(file_.functions(), is_called) ||
        std::ranges::any_of(node.attributes(), &onnx::AttributeData::has_graph))
      *part.mutable_functions() = file_.functions();
    bring_in(part, side_files_);
    return part;
  }

  void add_node(const onnx::NodeData& node) {
    const onnx::Model part = part_for(node);
    NetworkNode added{.operation = std::string(kOnnxPrefix) + node.operation()};
    Ints weights;
    for (const onnx::Declaration& input : part.graph().inputs()) {
      const NetworkNode& operand = network_.nodes[added.inputs.emplace_back(nodes_.at(input.name()))];
      if (operand.operation == "Parameter" && (operand.attributes.flag("learnable") || is_batch_normalization(node)))
        weights.push_back(std::ssize(added.inputs) - 1);
    }
    const std::string bytes = part.SerializeAsString();
    added.attributes.set("onnx", Tensor::copy_of(bytes.data(), DType::u8, {std::ssize(bytes)}, DType::u8));
    if (!weights.empty()) added.attributes.set("weights", weights);
    if (mixes_rows_) added.attributes.set("mixes_rows", true);
    const auto& outputs = part.graph().outputs();
    for (int i = 0; i < outputs.size(); ++i) {
      if (outputs.size() > 1) added.uid = format("{}_Output_{}", outputs[0].name(), i);
      added.attributes.set("output", i);
      add(outputs[i].name(), added);
    }
  }

  const onnx::Model& file_;
  const onnx::GraphData& graph_;
  const SideFiles& side_files_;
  bool mixes_rows_;
  Names used_as_data_;
  bool stores_weights_in_nodes_;
  Names outputs_;
  std::map<std::string, const onnx::TensorData*> initializers_;
  std::map<std::string, int32_t> element_types_;  // of the inputs and parameters
  std::map<std::string, int> nodes_;
  Network network_;
};

}  // namespace

Network wrap_onnx(const ModelSource& source) {
  const Batched batched = open_batch(source);
  const Budget budget(Budget::for_loading(stored_size(source)));
  return Wrapper(batched, source.side_files).wrap();
}

}  // namespace cntk::converter
