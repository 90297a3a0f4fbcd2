#include "converter/quantize.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <map>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "converter/calibration.h"
#include "formats/onnx/tensors.h"
#include "ops/checks.h"

namespace cntk::converter {
namespace {

/// An operand that rounding would change by more than this share has outliers that one scale can't serve.
constexpr double kMostNoise = 0.03;

int64_t integer_of(const onnx::NodeData& node, std::string_view name, int64_t absent) {
  const auto found = std::ranges::find(node.attributes(), name, &onnx::AttributeData::name);
  return found == node.attributes().end() ? absent : found->integer();
}

/// The axis of a layer's weights along which its outputs lie, if it is one that int8 kernels run.
std::optional<int> output_axis(const onnx::NodeData& node, const onnx::TensorData& weights) {
  if (!node.domain().empty() || weights.element_type() != onnx::element_type_of(DType::f32) ||
      std::ranges::count(weights.extents(), 0) != 0) {
    return std::nullopt;
  }
  if (node.operation() == "Conv" && integer_of(node, "group", 1) == 1) return 0;
  if (weights.extents_size() != 2) return std::nullopt;
  if (node.operation() == "Gemm") return integer_of(node, "transB", 0) != 0 ? 0 : 1;
  return node.operation() == "MatMul" ? std::optional(1) : std::nullopt;
}

/// Symmetric int8, and a scale for each position of the axis, which is the first or second.
std::pair<Tensor, Tensor> rounded_weights(const Tensor& weights, int axis, bool reduces_range) {
  const AxisSplit split(weights.extents(), axis);
  const std::span reals(weights.data<float>(), weights.size());
  const Tensor scales = Tensor::filled(DType::f32, {split.extent}, 0);
  const auto scale_of = [&](int64_t i) -> float& { return scales.data<float>()[i / split.inner % split.extent]; };
  const AxisSplit inputs(weights.extents(), 1 - axis);
  for (int64_t i = 0; i < weights.size(); ++i) {
    if (!std::isfinite(reals[i])) fail("a weight is {}", reals[i]);
    const float share = reals[i] / INT8_MAX;
    scale_of(i) = std::max(scale_of(i), std::abs(share));
    if (!reduces_range) continue;
    // Runtimes pair an odd number of channels in different ways, so there any weight may meet its like.
    const int64_t to_partner = i / inputs.inner % 2 == 0 ? inputs.inner : -inputs.inner;
    const float partner = inputs.extent % 2 == 0 ? reals[i + to_partner] / INT8_MAX : share;
    scale_of(i) = std::max(scale_of(i), std::abs(share + partner));
  }
  std::ranges::replace_if(
      std::span(scales.data<float>(), scales.size()), [](float x) { return !std::isnormal(x); }, 1.0F);
  const Tensor bytes(DType::i8, weights.extents());
  for (int64_t i = 0; i < weights.size(); ++i)
    bytes.data<int8_t>()[i] = static_cast<int8_t>(std::rint(reals[i] / scale_of(i)));
  return {bytes, scales};
}

class Quantizer {
 public:
  Quantizer(onnx::GraphData& graph, bool reduces_range) : graph_(graph), reduces_range_(reduces_range) {
    for (onnx::TensorData& tensor : *graph.mutable_initializers()) {
      weights_[tensor.name()] = &tensor;
      names_.insert(tensor.name());
    }
    for (const onnx::Declaration& input : graph.inputs()) names_.insert(input.name());
    for (const onnx::NodeData& node : graph.nodes()) names_.insert(node.outputs().begin(), node.outputs().end());
    for (int i = 0; i < graph.nodes_size(); ++i) {
      const onnx::NodeData& node = graph.nodes(i);
      if (node.inputs_size() < 2 || weights_.contains(node.inputs(0)) || !weights_.contains(node.inputs(1))) continue;
      const std::optional<int> axis = output_axis(node, *weights_.at(node.inputs(1)));
      if (!axis) continue;
      layers_[i] = *axis;
      if (std::ranges::count(operands, node.inputs(0)) == 0) operands.push_back(node.inputs(0));
    }
  }

  /// Takes a calibration for each operand.
  void rewrite(const std::vector<Calibration>& calibrations, std::vector<std::string>& notes) {
    std::vector<std::string> spared;
    google::protobuf::RepeatedPtrField<onnx::NodeData> original;
    original.Swap(graph_.mutable_nodes());
    const auto calibration_of = [&](const onnx::NodeData& layer) {
      return calibrations[std::ranges::find(operands, layer.inputs(0)) - operands.begin()];
    };
    const size_t candidates = layers_.size();
    std::erase_if(layers_, [&](const auto& entry) {
      const onnx::NodeData& layer = original[entry.first];
      if (calibration_of(layer).noise <= kMostNoise) return false;
      spared.push_back(quote(layer.name().empty() ? layer.outputs(0) : layer.name()));
      return true;
    });
    for (const auto& [position, axis] : layers_) {
      const std::string& name = original[position].inputs(1);
      with_context(quote(name), [&] { replace_weights(name, axis); });
    }
    for (int i = 0; i < original.size(); ++i) {
      if (layers_.contains(i))
        original[i].set_inputs(0, rounded_operand(original[i].inputs(0), calibration_of(original[i])));
      *graph_.add_nodes() = std::move(original[i]);
    }
    notes.push_back(format("{} of {} layers became int8", layers_.size(), candidates));
    if (!spared.empty())
      notes.push_back("these stay in fp32, because outliers leave their operands too few steps: " + join(spared));
  }

  std::vector<std::string> operands;

 private:
  std::string unique_name(std::string name) {
    while (!names_.insert(name).second) name += '_';
    return name;
  }

  std::string add_constant(const std::string& wanted, const Tensor& tensor) {
    std::string name = unique_name(wanted);
    set_tensor(*graph_.add_initializers(), name, tensor);
    return name;
  }

  onnx::NodeData& add_node(std::string_view operation, const std::vector<std::string>& inputs,
                           const std::string& output) {
    onnx::NodeData& node = *graph_.add_nodes();
    node.set_operation(operation);
    node.mutable_inputs()->Assign(inputs.begin(), inputs.end());
    node.add_outputs(output);
    return node;
  }

  /// The dequantised weights take over the name, so that every other reader finds them.
  void replace_weights(const std::string& name, int axis) {
    const auto entry = weights_.extract(name);
    if (!entry) return;
    const auto [bytes, scales] = rounded_weights(onnx::read_tensor(*entry.mapped()), axis, reduces_range_);
    *entry.mapped() = {};
    set_tensor(*entry.mapped(), unique_name(name + "/int8"), bytes);
    google::protobuf::erase_if(*graph_.mutable_inputs(),
                               [&](const onnx::Declaration& input) { return input.name() == name; });
    const std::vector inputs{entry.mapped()->name(), add_constant(name + "/scale", scales),
                             add_constant(name + "/zero", Tensor::filled(DType::i8, scales.extents(), 0))};
    add_attribute(add_node("DequantizeLinear", inputs, name), "axis", int64_t{axis});
  }

  std::string rounded_operand(const std::string& name, const Calibration& calibration) {
    std::string& rounded = rounded_[name];
    if (!rounded.empty()) return rounded;
    const std::string scale = add_constant(name + "/scale", Tensor::filled(DType::f32, {}, calibration.scale));
    const std::string zero = add_constant(name + "/zero", Tensor::filled(DType::u8, {}, calibration.zero));
    const std::string bytes = unique_name(name + "/uint8");
    add_node("QuantizeLinear", {name, scale, zero}, bytes);
    add_node("DequantizeLinear", {bytes, scale, zero}, rounded = unique_name(name + "/rounded"));
    return rounded;
  }

  onnx::GraphData& graph_;
  bool reduces_range_;
  std::map<std::string, onnx::TensorData*> weights_;
  std::map<int, int> layers_;  // the position of each among the nodes, and the axis of its outputs
  std::set<std::string> names_;
  std::map<std::string, std::string> rounded_;
};

}  // namespace

void quantize_layers(onnx::Model& model, const ModelGraph& source, const DataSet& data, bool reduces_range,
                     std::vector<std::string>& notes) {
  Quantizer quantizer(*model.mutable_graph(), reduces_range);
  if (quantizer.operands.empty()) refuse("the model has no product or convolution with float weights to quantise");
  Artifact unquantized{"data"};
  {
    onnx::Model copy = model;
    store(copy, unquantized, INT_MAX);
  }
  quantizer.rewrite(calibrate(unquantized.bytes(), quantizer.operands, source, data), notes);
}

}  // namespace cntk::converter
