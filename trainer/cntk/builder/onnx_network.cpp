#include "builder/onnx_network.h"

#include <algorithm>
#include <limits>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "formats/onnx/tensors.h"
#include "ops/evaluate.h"

namespace cntk {
namespace {

using onnx::NodeData;

Ints reversed(Ints values) {
  std::ranges::reverse(values);
  return values;
}

const onnx::AttributeData* attribute_of(const NodeData& node, std::string_view name) {
  const auto found = std::ranges::find(node.attributes(), name, &onnx::AttributeData::name);
  return found == node.attributes().end() ? nullptr : &*found;
}

int64_t integer_of(const NodeData& node, std::string_view name, int64_t absent) {
  const onnx::AttributeData* given = attribute_of(node, name);
  return given == nullptr ? absent : given->integer();
}

double real_of(const NodeData& node, std::string_view name, double absent) {
  const onnx::AttributeData* given = attribute_of(node, name);
  return given == nullptr ? absent : given->real();
}

Ints integers_of(const NodeData& node, std::string_view name, const Ints& absent) {
  const onnx::AttributeData* given = attribute_of(node, name);
  return given == nullptr ? absent : Ints(given->integers().begin(), given->integers().end());
}

bool has_operand(const NodeData& node, int position) {
  return position < node.inputs_size() && !node.inputs(position).empty();
}

/// The ONNX reader has checked the file, and gives the shape of every value and the numbers of every constant.
class Conversion {
 public:
  explicit Conversion(const ModelSource& source) : source_(source), graph_(source.onnx->graph()) {
    for (const onnx::TensorData& tensor : graph_.initializers()) initializers_.emplace(tensor.name(), &tensor);
    Request everything;
    for (const NodeData& node : graph_.nodes()) {
      if (node.outputs_size() > 0 && !node.outputs(0).empty()) everything.outputs.push_back(node.outputs(0));
    }
    const ModelGraph model = lower(source, everything);
    if (model.precision == DType::f64) type_ = DType::f64;
    for (const Port& port : model.outputs) values_[port.name] = model.graph.outputs[port.position];
    for (const Port& port : model.inputs) {
      if (port.type.shape.empty()) refuse("the input {} has no batch axis", quote(port.name));
      values_[port.name] = model.graph.inputs[port.position];
      batches_.push_back(port.type.shape[0]);
      if ((batches_.back() == 1) != (batches_[0] == 1)) refuse("an input is broadcast along the batch");
      const Attributes attributes{
          {"shape", reversed(sample_of(port.name))}, {"dtype", type_}, {"batch", 1}, {"sparse", 0}, {"axis", ""}};
      network_.tags["feature"].push_back(fed_[port.name] = add(port.name, "Input", {}, attributes));
    }
  }

  Network finish() {
    for (const NodeData& node : graph_.nodes()) {
      const auto is_fed = [&](const std::string& name) { return fed_.contains(name); };
      if (std::ranges::none_of(node.inputs(), is_fed)) continue;
      for (int i = 0; i < node.outputs_size(); ++i) {
        const int result = convert_or_mark(node, i);
        network_.nodes[result].uid = network_.nodes[result].name = node.outputs(i);
        network_.nodes[result].in_block = false;
        fed_[node.outputs(i)] = result;
      }
    }
    for (const onnx::Declaration& output : graph_.outputs()) {
      if (fed_.contains(output.name())) network_.roots.push_back(fed_.at(output.name()));
    }
    network_.tags["output"] = network_.roots;
    return std::move(network_);
  }

 private:
  int add(const std::string& name, std::string operation, std::vector<int> inputs, Attributes attributes = {}) {
    network_.nodes.push_back({std::move(operation), name, name, std::move(inputs), std::move(attributes)});
    return static_cast<int>(network_.nodes.size()) - 1;
  }

  /// A part of the node that is being converted.
  int step(std::string operation, std::vector<int> inputs, Attributes attributes = {}) {
    const int node =
        add(format("onnx.{}", network_.nodes.size()), std::move(operation), std::move(inputs), std::move(attributes));
    network_.nodes[node].in_block = true;
    return node;
  }

  int number(double value) {
    return network_.add_constant(format("onnx.{}", network_.nodes.size()), type_, {1}, value);
  }

  Ints sample_of(const std::string& name) const {
    if (!values_.contains(name)) refuse("{} is one of several results", quote(name));
    const Shape& shape = values_.at(name).shape();
    if (shape.empty() || std::ranges::count(batches_, shape[0]) == 0) refuse("its first axis is not the batch");
    if (!is_static(axes_of(shape, 1))) refuse("the sizes of {} are not fixed", quote(name));
    return evaluate(axes_of(shape, 1), {});
  }

  Tensor constant_of(const std::string& name) const {
    if (initializers_.contains(name)) return onnx::read_tensor(*initializers_.at(name), source_.side_files);
    if (fed_.contains(name) || !values_.contains(name)) refuse("{} is not a constant", quote(name));
    return evaluate(Graph{{}, {values_.at(name)}}, {}, {})[0];
  }

  /// A constant, with axes of size 1 added at the end or dropped at the front. Single numbers don't learn.
  int parameter(const std::string& name, size_t appended = 0, size_t most_axes = SIZE_MAX, bool learns = true) {
    const Tensor value = constant_of(name).converted(type_);
    Extents extents = value.extents();
    extents.resize(extents.size() + appended, 1);
    while (extents.size() > most_axes && extents[0] == 1) extents.erase(extents.begin());
    if (extents.size() > most_axes) refuse("{} differs along the batch", quote(name));
    const auto [found, is_new] = parameters_.try_emplace(name);
    if (is_new) {
      const bool learnable = learns && !value.extents().empty();
      found->second = add(name, "Parameter", {},
                          {{"value", value.reshaped(extents)},
                           {"dtype", type_},
                           {"learnable", learnable},
                           {"rate", learnable ? 1.0 : 0.0}});
    }
    const int node = found->second;
    if (network_.nodes[node].attributes.tensor("value").extents() == extents) return node;
    return step("Reshape", {node}, {{"newShape", reversed(extents)}});
  }

  int fed(const NodeData& node, int position = 0) const {
    if (!fed_.contains(node.inputs(position))) refuse("its operand {} is a constant", quote(node.inputs(position)));
    return fed_.at(node.inputs(position));
  }

  /// An operand that is broadcast against the node's result.
  int operand(const NodeData& node, int position) {
    const std::string& name = node.inputs(position);
    const size_t rank = sample_of(node.outputs(0)).size();
    if (!fed_.contains(name)) return parameter(name, 0, rank);
    if (sample_of(name).size() != rank) refuse("its operands differ in rank");
    return fed_.at(name);
  }

  /// CNTK's number for an axis of the first operand.
  int64_t static_axis(const NodeData& node, int64_t axis) const {
    const int64_t rank = std::ssize(sample_of(node.inputs(0)));
    if (axis == 0 || axis == -rank - 1) refuse("it works along the batch");
    return axis < 0 ? -axis - 1 : rank - axis;
  }

  int reshaped(int x, const NodeData& node) {
    return step("Reshape", {x}, {{"newShape", reversed(sample_of(node.outputs(0)))}});
  }

  /// `channel_stride` is the window's stride along the channels.
  Attributes window_of(const NodeData& node, const Ints& kernel, int64_t channel_stride) const {
    const size_t rank = kernel.size();
    const Ints wide = sample_of(node.inputs(0));
    const Ints narrow = sample_of(node.outputs(0));
    const Ints strides = integers_of(node, "strides", Ints(rank, 1));
    const Ints dilations = integers_of(node, "dilations", Ints(rank, 1));
    Ints pads = integers_of(node, "pads", Ints(2 * rank, 0));
    const onnx::AttributeData* automatic = attribute_of(node, "auto_pad");
    const bool is_same = automatic != nullptr && automatic->text().starts_with("SAME");
    for (size_t i = 0; i < rank; ++i) {
      const int64_t needed = (narrow[i + 1] - 1) * strides[i] + (kernel[i] - 1) * dilations[i] + 1 - wide[i + 1];
      if (is_same) pads[i] = std::max<int64_t>(needed + (automatic->text() == "SAME_LOWER" ? 1 : 0), 0) / 2;
      pads[rank + i] = std::max<int64_t>(needed - pads[i], 0);
    }
    const auto with_channels = [](const Ints& values, int64_t channels) {
      Ints all = reversed(values);
      all.push_back(channels);
      return all;
    };
    return {{"strides", with_channels(strides, channel_stride)},
            {"dilation", with_channels(dilations, 1)},
            {"lowerPad", with_channels({pads.begin(), pads.begin() + rank}, 0)},
            {"upperPad", with_channels({pads.begin() + rank, pads.end()}, 0)}};
  }

  int convolution(const NodeData& node) {
    const Extents weights = constant_of(node.inputs(1)).extents();
    const Ints kernel(weights.begin() + 2, weights.end());
    const int result = step("Convolution", {parameter(node.inputs(1)), fed(node)},
                            window_of(node, kernel, weights[1]).with("groups", integer_of(node, "group", 1)));
    return has_operand(node, 2) ? step("Plus", {result, parameter(node.inputs(2), kernel.size())}) : result;
  }

  int pooling(const NodeData& node) {
    const Ints sample = sample_of(node.inputs(0));
    const Ints kernel = integers_of(node, "kernel_shape", {sample.begin() + 1, sample.end()});
    const bool counts_padding = integer_of(node, "count_include_pad", 0) != 0;
    if (counts_padding && integer_of(node, "ceil_mode", 0) != 0) refuse("it both rounds up and counts padding");
    return step("Pooling", {fed(node)},
                window_of(node, kernel, 1)
                    .with("poolingWindowShape", reversed(kernel))
                    .with("poolingType", node.operation().ends_with("AveragePool"))
                    .with("includePad", counts_padding));
  }

  int product(const NodeData& node) {
    if (constant_of(node.inputs(1)).extents().size() != 2 || integer_of(node, "transA", 0) != 0)
      refuse("it is not a product of samples and a matrix");
    const auto scaled = [&](int x, std::string_view factor) {
      return real_of(node, factor, 1) == 1 ? x : step("ElementTimes", {x, number(real_of(node, factor, 1))});
    };
    const int result = scaled(
        step(integer_of(node, "transB", 0) != 0 ? "TransposeTimes" : "Times", {parameter(node.inputs(1)), fed(node)}),
        "alpha");
    return has_operand(node, 2) ? step("Plus", {result, scaled(operand(node, 2), "beta")}) : result;
  }

  /// The file's statistics count for as much as a long run's.
  int batch_normalization(const NodeData& node) {
    constexpr double kTimeConstant = 5000;
    constexpr double kDefaultEpsilon = 1e-5;
    std::vector<int> operands{fed(node)};
    for (int i = 1; i <= 4; ++i) operands.push_back(parameter(node.inputs(i), 0, SIZE_MAX, i <= 2));
    operands.push_back(number(kTimeConstant));
    return step("BatchNormalization", operands,
                {{"spatial", 1},
                 {"epsilon", real_of(node, "epsilon", kDefaultEpsilon)},
                 {"normalizationTimeConstant", kTimeConstant}});
  }

  int reduction(int x, std::string kind, Ints axes) {
    return step("ReduceElements", {x}, {{"reductionOpName", std::move(kind)}, {"axisVec", std::move(axes)}});
  }

  int reduction(const NodeData& node) {
    Ints axes = has_operand(node, 1) ? constant_of(node.inputs(1)).to_ints() : integers_of(node, "axes", {0});
    for (int64_t& axis : axes) axis = static_axis(node, axis);
    return reshaped(reduction(fed(node), node.operation().substr(std::string_view("Reduce").size()), axes), node);
  }

  /// Before opset 13, the axis and all after it were taken together.
  int softmax(const NodeData& node) {
    constexpr int64_t kOneAxis = 13;
    Ints axes{static_axis(node, integer_of(node, "axis", source_.version < kOneAxis ? 1 : -1))};
    while (source_.version < kOneAxis && axes.back() > 0) axes.push_back(axes.back() - 1);
    if (axes.size() == sample_of(node.inputs(0)).size()) return step(node.operation(), {fed(node)});
    const int logarithm = step("Minus", {fed(node), reduction(fed(node), "LogSum", axes)});
    return node.operation() == "Softmax" ? step("Exp", {logarithm}) : logarithm;
  }

  int clip(const NodeData& node) {
    constexpr double kLargest = std::numeric_limits<float>::max();
    const auto bound = [&](int position, std::string_view name, double absent) {
      return has_operand(node, position) ? constant_of(node.inputs(position)).at(0) : real_of(node, name, absent);
    };
    // Where the bounds cross, ONNX gives the upper one.
    const double upper = bound(2, "max", kLargest);
    return step("Clip", {fed(node), number(std::min(bound(1, "min", -kLargest), upper)), number(upper)});
  }

  int leaky(const NodeData& node) {
    constexpr double kDefaultSlope = 0.01;
    // Before opset 7, a vector had a slope for each channel.
    constexpr int64_t kBroadcasts = 7;
    const size_t rank = sample_of(node.outputs(0)).size();
    const bool is_by_channel = has_operand(node, 1) && source_.version < kBroadcasts && rank > 1 &&
                               constant_of(node.inputs(1)).extents().size() == 1;
    const int slope = is_by_channel          ? parameter(node.inputs(1), rank - 1)
                      : has_operand(node, 1) ? operand(node, 1)
                                             : number(real_of(node, "alpha", kDefaultSlope));
    return step("Select",
                {step("Greater", {fed(node), number(0)}), fed(node), step("ElementTimes", {fed(node), slope})});
  }

  int hard_sigmoid(const NodeData& node) {
    const bool is_swish = node.operation() == "HardSwish";
    const int sloped = step("ElementTimes", {fed(node), number(real_of(node, "alpha", is_swish ? 1.0 / 6 : 0.2))});
    const int gate = step("Clip", {step("Plus", {sloped, number(real_of(node, "beta", 0.5))}), number(0), number(1)});
    return is_swish ? step("ElementTimes", {fed(node), gate}) : gate;
  }

  int quotient(const NodeData& node) {
    if (!is_real(values_.at(node.outputs(0)).dtype())) refuse("it divides whole numbers");
    return step("ElementTimes", {operand(node, 0), step("Reciprocal", {operand(node, 1)})});
  }

  int concatenation(const NodeData& node) {
    std::vector<int> parts;
    for (int i = 0; i < node.inputs_size(); ++i) parts.push_back(fed(node, i));
    return step("Splice", parts, {{"axis", static_axis(node, integer_of(node, "axis", 1))}});
  }

  int transposition(const NodeData& node) {
    const Ints order = integers_of(node, "perm", {});
    if (order.empty() || order[0] != 0) refuse("it moves the batch");
    Ints axes;
    for (size_t i = order.size(); i-- > 1;) axes.push_back(static_axis(node, order[i]));
    return step("TransposeAxes", {fed(node)}, {{"axisVec", axes}});
  }

  int reshape(const NodeData& node) { return reshaped(fed(node), node); }
  int dropout(const NodeData& node) { return step("Dropout", {fed(node)}, {{"rngSeed", std::ssize(network_.nodes)}}); }

  int convert(const NodeData& node) {
    using C = Conversion;
    static const std::map<std::string_view, int (C::*)(const NodeData&)> layers{
        {"AveragePool", &C::pooling},
        {"BatchNormalization", &C::batch_normalization},
        {"Clip", &C::clip},
        {"Concat", &C::concatenation},
        {"Conv", &C::convolution},
        {"Div", &C::quotient},
        {"Dropout", &C::dropout},
        {"Flatten", &C::reshape},
        {"Gemm", &C::product},
        {"GlobalAveragePool", &C::pooling},
        {"GlobalMaxPool", &C::pooling},
        {"HardSigmoid", &C::hard_sigmoid},
        {"HardSwish", &C::hard_sigmoid},
        {"LeakyRelu", &C::leaky},
        {"LogSoftmax", &C::softmax},
        {"MatMul", &C::product},
        {"MaxPool", &C::pooling},
        {"PRelu", &C::leaky},
        {"ReduceMax", &C::reduction},
        {"ReduceMean", &C::reduction},
        {"ReduceSum", &C::reduction},
        {"Reshape", &C::reshape},
        {"Softmax", &C::softmax},
        {"Squeeze", &C::reshape},
        {"Transpose", &C::transposition},
        {"Unsqueeze", &C::reshape}};
    static const std::map<std::string_view, std::string> elementwise{
        {"Abs", "Abs"},         {"Add", "Plus"},         {"Exp", "Exp"},    {"Identity", "Pass"},
        {"Log", "Log"},         {"Mul", "ElementTimes"}, {"Neg", "Negate"}, {"Relu", "ReLU"},
        {"Sigmoid", "Sigmoid"}, {"Sqrt", "Sqrt"},        {"Sub", "Minus"},  {"Tanh", "Tanh"}};
    if (!node.domain().empty() && node.domain() != "ai.onnx") refuse("CNTK has no such operation");
    if (layers.contains(node.operation())) return (this->*layers.at(node.operation()))(node);
    if (!elementwise.contains(node.operation())) refuse("CNTK has no such operation");
    std::vector<int> operands;
    for (int i = 0; i < node.inputs_size(); ++i) operands.push_back(operand(node, i));
    return step(elementwise.at(node.operation()), operands);
  }

  int convert_or_mark(const NodeData& node, int output) {
    try {
      if (output != 0 || !values_.contains(node.outputs(0))) refuse("only its first result is kept");
      const int result = convert(node);
      // Where a sample is one number, a setting such as a bound would give it an axis.
      return values_.at(node.outputs(0)).rank() == 1 ? reshaped(result, node) : result;
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::unsupported) throw;
      std::vector<int> operands;
      for (const std::string& name : node.inputs()) {
        if (fed_.contains(name)) operands.push_back(fed_.at(name));
      }
      return step("Foreign", operands, {{"what", format("ONNX's {} ({})", node.operation(), error.what())}});
    }
  }

  const ModelSource& source_;
  DType type_ = DType::f32;
  const onnx::GraphData& graph_;
  std::map<std::string, const onnx::TensorData*> initializers_;
  std::map<std::string, Value> values_;
  Shape batches_;
  /// The nodes of the values that depend on the inputs, and of the constants that they use.
  std::map<std::string, int> fed_;
  std::map<std::string, int> parameters_;
  Network network_;
};

}  // namespace

Network network_from_onnx(const ModelSource& source) { return Conversion(source).finish(); }

}  // namespace cntk
