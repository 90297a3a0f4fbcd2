#include "converter/quantize.h"

#include <algorithm>
#include <climits>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "formats/onnx/reader.h"
#include "formats/onnx/tensors.h"
#include "ops/checks.h"

namespace cntk::converter {
namespace {

/// The first whose DequantizeLinear takes a scale for each channel.
constexpr int64_t kFirstWithAxes = 13;

bool has_bias(const onnx::NodeData& layer) { return layer.inputs_size() > 2 && !layer.inputs(2).empty(); }

/// The axis of a layer's weights along which its outputs lie.
int output_axis(const onnx::NodeData& layer) {
  return layer.operation() == "Conv" || integer_of(layer, "transB", 0) != 0 ? 0 : 1;
}

bool is_chosen(const onnx::NodeData& node, const Constants& constants, const NameSet& layers) {
  return weights_of(node, constants) != nullptr && layers.contains(key_of(node));
}

Tensor transposed(const Tensor& bytes) {
  const int64_t rows = bytes.extents()[0];
  const int64_t columns = bytes.extents()[1];
  const Tensor result(bytes.dtype(), {columns, rows});
  for (int64_t i = 0; i < bytes.size(); ++i)
    result.data<int8_t>()[i % columns * rows + i / columns] = bytes.data<int8_t>()[i];
  return result;
}

/// Symmetric int8, and a scale for each position of the axis, which is the first or second.
std::pair<Tensor, Tensor> rounded_weights(const Tensor& weights, int axis, bool reduces_range,
                                          const std::vector<double>& least_scales = {}) {
  const AxisSplit split(weights.extents(), axis);
  const std::span reals(weights.data<float>(), weights.size());
  const Tensor scales = Tensor::filled(DType::f32, {split.extent}, 0);
  std::ranges::copy(least_scales, scales.data<float>());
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

/// The values of the outermost graph that are bytes for all their readers. Other runtimes multiply integers in a
/// convolution only if its result is such a value, and are fastest if the sums and poolings between them are too.
struct Roundings {
  Roundings(const onnx::Model& model, const NameSet& layers) {
    const onnx::GraphData& graph = model.graph();
    const Constants constants(graph);
    const Readers readers(graph);
    const auto activated = [&](const std::string& name) {
      const onnx::NodeData* reader = readers.only_reader_of(name);
      const bool clips = reader != nullptr && (reader->operation() == "Relu" || reader->operation() == "Clip");
      return clips && reader->inputs(0) == name ? reader->outputs(0) : name;
    };
    for (const onnx::NodeData& node : graph.nodes()) {
      if (node.outputs_size() != 1) continue;
      const std::string result = activated(node.outputs(0));
      const bool convolves = node.operation() == "Conv" && is_chosen(node, constants, layers);
      const bool reads_bytes =
          std::ranges::all_of(node.inputs(), [&](const std::string& name) { return ranges.contains(name); });
      if (convolves) ends[node.outputs(0)] = result;
      if (readers.outputs.contains(result)) continue;
      if (convolves || (node.operation() == "Add" && reads_bytes)) ranges[result] = result;
      if (node.operation() == "MaxPool" && reads_bytes) ranges[node.outputs(0)] = ranges.at(node.inputs(0));
    }
  }

  /// For each, the value whose calibration it takes.
  std::map<std::string, std::string> ranges;
  /// For each convolution, its result after any activation that clips.
  std::map<std::string, std::string> ends;
};

class Quantizer {
 public:
  Quantizer(const onnx::Model& model, const NameSet& layers, const Calibrations& calibrations, bool reduces_range)
      : editor_(model),
        layers_(layers),
        calibrations_(calibrations),
        roundings_(model, layers),
        reduces_range_(reduces_range),
        has_axes_(onnx::opset_of(model, "") >= kFirstWithAxes) {}

  onnx::Model run() {
    return editor_.run([&](onnx::NodeData node, const Constants& constants) {
      const bool is_rounded =
          constants.is_outermost() && node.outputs_size() == 1 && roundings_.ranges.contains(node.outputs(0));
      const bool is_layer = is_chosen(node, constants, layers_);
      const std::string name = is_layer || is_rounded ? key_of(node) : "";
      if (is_rounded) node.set_outputs(0, editor_.unique_name(name + "/exact"));
      const std::string exact = is_rounded ? node.outputs(0) : "";
      if (is_layer) {
        with_context(quote(name), [&] { quantize(std::move(node), name, constants); });
      } else {
        editor_.add(std::move(node));
      }
      if (is_rounded) editor_.add("DequantizeLinear", bytes_of(name, exact), {name});
    });
  }

 private:
  void quantize(onnx::NodeData layer, const std::string& name, const Constants& constants) {
    if (layer.operation() == "Gather") return look_up(layer, constants);
    const bool is_calibrated = constants.is_outermost() && !calibrations_.empty();
    if (is_calibrated && has_axes_) return dequantize_operands(std::move(layer), constants);
    if (layer.operation() == "Conv") return convolve_bytes(std::move(layer), name, constants);
    multiply_dynamically(layer, constants);
  }

  const Calibration& calibration_of(const std::string& name) const {
    return calibrations_.at(roundings_.ranges.contains(name) ? roundings_.ranges.at(name) : name);
  }

  /// A scale and a zero.
  Names range_of(const std::string& name) {
    return editor_.once("range " + name, [&] {
      return Names{editor_.add_constant(name + "/scale", Tensor::filled(DType::f32, {}, calibration_of(name).scale)),
                   editor_.add_constant(name + "/zero", Tensor::filled(DType::u8, {}, calibration_of(name).zero))};
    });
  }

  /// A value as bytes, with their scale and zero. They are made from `exact`.
  Names bytes_of(const std::string& name, const std::string& exact) {
    return editor_.once("bytes " + name, [&] {
      const Names range = range_of(name);
      return Names{editor_.compute("QuantizeLinear", {exact, range[0], range[1]}, name + "/uint8"), range[0], range[1]};
    });
  }

  struct Weights {
    Names names;  ///< of the bytes and their scales
    Tensor scales;
  };

  /// Those of a layer with a bias are its own, because their scales must let int32 hold that.
  Weights rounded(const std::string& name, const onnx::TensorData& tensor, int axis, bool transposes,
                  const std::vector<double>& least_scales = {}) {
    const auto key = std::tuple(&tensor, axis, transposes, least_scales);
    if (const auto found = weights_.find(key); found != weights_.end()) return found->second;
    const auto [bytes, scales] = rounded_weights(onnx::read_tensor(tensor), axis, reduces_range_, least_scales);
    return weights_[key] = {{editor_.add_constant(name + "/int8", transposes ? transposed(bytes) : bytes),
                             editor_.add_constant(name + "/scale", scales)},
                            scales};
  }

  /// The bytes, scales and zeros of the weights; and then, if the layer has a constant bias for each output, that as
  /// int32 and its scales.
  Names integer_constants(const onnx::NodeData& layer, const Constants& constants) {
    const onnx::TensorData& tensor = *constants.find(layer.inputs(1));
    const onnx::TensorData* stored = has_bias(layer) ? constants.find(layer.inputs(2)) : nullptr;
    const Extents outputs{tensor.extents(output_axis(layer))};
    const bool has_vector = stored != nullptr && std::ranges::equal(stored->extents(), outputs);
    std::vector<double> bias = has_vector ? onnx::read_tensor(*stored).to_doubles() : std::vector<double>{};
    const float operand_scale = calibration_of(layer.inputs(0)).scale;
    std::vector<double> least_scales;
    for (const double each : bias) least_scales.push_back(std::abs(each) / operand_scale / (INT32_MAX / 2.0));

    auto [names, scales] = rounded(layer.inputs(1), tensor, output_axis(layer), false, least_scales);
    names.push_back(editor_.add_constant(layer.inputs(1) + "/zero", Tensor::filled(DType::i8, outputs, 0)));
    if (!has_vector) return names;
    const Tensor steps(DType::f32, outputs);
    for (size_t i = 0; i < bias.size(); ++i) {
      steps.data<float>()[i] = operand_scale * scales.data<float>()[i];
      bias[i] = bias[i] == 0 ? 0 : std::rint(bias[i] / steps.data<float>()[i]);
    }
    names.push_back(editor_.add_constant(layer.inputs(2) + "/int32",
                                         Tensor::copy_of(bias.data(), DType::f64, outputs, DType::i32)));
    if (has_axes_) names.push_back(editor_.add_constant(layer.inputs(2) + "/scale", steps));
    return names;
  }

  void dequantize_operands(onnx::NodeData layer, const Constants& constants) {
    const Names fixed = integer_constants(layer, constants);
    const auto dequantize = [&](int position, const Names& operands, int64_t axis) {
      onnx::NodeData& node =
          editor_.add("DequantizeLinear", operands, {editor_.unique_name(layer.inputs(position) + "/rounded")});
      if (position > 0) add_attribute(node, "axis", axis);
      layer.set_inputs(position, node.outputs(0));
    };
    if (!roundings_.ranges.contains(layer.inputs(0))) dequantize(0, bytes_of(layer.inputs(0), layer.inputs(0)), 0);
    dequantize(1, {fixed[0], fixed[1], fixed[2]}, output_axis(layer));
    if (fixed.size() > 3) dequantize(2, {fixed[3], fixed[4]}, 0);
    editor_.add(std::move(layer));
  }

  void convolve_bytes(onnx::NodeData layer, const std::string& name, const Constants& constants) {
    const Names x = bytes_of(layer.inputs(0), layer.inputs(0));
    const Names fixed = integer_constants(layer, constants);
    const Names range = range_of(roundings_.ends.at(name));
    Names operands{x[0], x[1], x[2], fixed[0], fixed[1], fixed[2], range[0], range[1]};
    if (fixed.size() > 3) operands.push_back(fixed[3]);
    const std::string bytes = editor_.unique_name(name + "/bytes");
    const std::string result = std::exchange(*layer.mutable_outputs(0), bytes);
    layer.set_operation("QLinearConv");
    layer.mutable_inputs()->Assign(operands.begin(), operands.end());
    editor_.add(std::move(layer));
    editor_.add("DequantizeLinear", {bytes, range[0], range[1]}, {result});
  }

  void multiply_dynamically(const onnx::NodeData& layer, const Constants& constants) {
    const std::string& operand = layer.inputs(0);
    const std::string& name = layer.outputs(0);
    const Names x = editor_.once("dynamic " + operand, [&] {
      Names parts;
      for (const char* part : {"/uint8", "/scale", "/zero"}) parts.push_back(editor_.unique_name(operand + part));
      editor_.add("DynamicQuantizeLinear", {operand}, parts);
      return parts;
    });
    const int axis = output_axis(layer);
    const auto [weights, scales] = rounded(layer.inputs(1), *constants.find(layer.inputs(1)), axis, axis == 0);
    const std::string zeros =
        editor_.add_constant(layer.inputs(1) + "/zero", Tensor::filled(DType::i8, scales.extents(), 0));
    const std::string sums = editor_.unique_name(name + "/int32");
    editor_.add("MatMulInteger", {x[0], weights[0], x[2], zeros}, {sums}).set_name(layer.name());
    const std::string product = has_bias(layer) ? editor_.unique_name(name + "/product") : name;
    add_scaled(sums, editor_.compute("Mul", {x[1], weights[1]}, name + "/scales"), product);
    if (has_bias(layer)) editor_.add("Add", {product, layer.inputs(2)}, {name});
  }

  /// Each row has a scale of its own.
  void look_up(const onnx::NodeData& layer, const Constants& constants) {
    const std::string& table = layer.inputs(0);
    Names& stored = tables_[constants.find(table)];
    if (stored.empty()) {
      const auto [bytes, scales] = rounded_weights(onnx::read_tensor(*constants.find(table)), 0, false);
      stored = {editor_.add_constant(table + "/int8", bytes),
                editor_.add_constant(table + "/scale", scales.reshaped({scales.size(), 1}))};
    }
    const std::string& name = layer.outputs(0);
    const std::string rows = editor_.unique_name(name + "/int8");
    editor_.add("Gather", {stored[0], layer.inputs(1)}, {rows}).set_name(layer.name());
    add_scaled(rows, editor_.compute("Gather", {stored[1], layer.inputs(1)}, name + "/scales"), name);
  }

  void add_scaled(const std::string& integers, const std::string& scales, const std::string& result) {
    const std::string reals = editor_.unique_name(integers + "/fp32");
    editor_.add_cast(integers, DType::f32, reals);
    editor_.add("Mul", {reals, scales}, {result});
  }

  GraphEditor editor_;
  const NameSet& layers_;
  const Calibrations& calibrations_;
  Roundings roundings_;
  bool reduces_range_, has_axes_;
  std::map<std::tuple<const onnx::TensorData*, int, bool, std::vector<double>>, Weights> weights_;
  std::map<const onnx::TensorData*, Names> tables_;
};

}  // namespace

bool can_quantize(const onnx::NodeData& layer, const Constants& constants, bool is_calibrated) {
  if (!onnx::is_standard(layer.domain()) || layer.inputs_size() < 2) return false;
  if (layer.operation() == "Gather") return true;
  if (constants.find(layer.inputs(0)) != nullptr) return false;
  if (layer.operation() == "Conv") {
    return is_calibrated && constants.is_outermost() && integer_of(layer, "group", 1) == 1 &&
           (!has_bias(layer) || constants.find(layer.inputs(2)) != nullptr);
  }
  const auto is_one = [&](std::string_view name) {
    return attribute_of(layer, name) == nullptr || attribute_of(layer, name)->real() == 1;
  };
  return (layer.operation() == "MatMul" || layer.operation() == "Gemm") &&
         weights_of(layer, constants)->extents_size() == 2 && integer_of(layer, "transA", 0) == 0 && is_one("alpha") &&
         is_one("beta");
}

Names values_to_calibrate(const onnx::Model& model, const NameSet& layers) {
  const Roundings roundings(model, layers);
  const Constants constants(model.graph());
  Names values;
  const auto add = [&](const std::string& name) {
    if (std::ranges::count(values, name) == 0) values.push_back(name);
  };
  for (const onnx::NodeData& node : model.graph().nodes()) {
    if (is_chosen(node, constants, layers) && node.operation() != "Gather") add(node.inputs(0));
    for (const std::string& name : node.outputs()) {
      if (roundings.ends.contains(name)) add(roundings.ends.at(name));
      if (roundings.ranges.contains(name)) add(roundings.ranges.at(name));
    }
  }
  return values;
}

onnx::Model quantized(const onnx::Model& model, const NameSet& layers, const Calibrations& calibrations,
                      bool reduces_range) {
  return Quantizer(model, layers, calibrations, reduces_range).run();
}

}  // namespace cntk::converter
