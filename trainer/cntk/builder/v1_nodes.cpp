#include "builder/v1_nodes.h"

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "builder/shape_inference.h"
#include "config/source.h"
#include "data/formats/lines.h"
#include "formats/cntk/translation.h"
#include "formats/cntk_v1/payloads.h"
#include "formats/cntk_v1/reader.h"
#include "plugins/operations.h"

namespace cntk {
namespace {

/// A node's settings, and the V2 operation and attributes that they are turned into.
struct Draft {
  int64_t integer(std::string_view name, int64_t absent) const {
    return given.has(name) ? given.integer(name) : absent;
  }
  double number(std::string_view name, double absent) const { return given.has(name) ? given.number(name) : absent; }
  bool flag(std::string_view name) const { return given.has(name) && given.flag(name); }
  std::string text(std::string_view name) const { return given.has(name) ? given.text(name) : ""; }

  int64_t positive(std::string_view name) const {
    constexpr int64_t kLargest = 1 << 24;
    const int64_t value = given.integer(name);
    if (value < 1 || value > kLargest) fail("{} must be from 1 to {}, not {}", name, kLargest, value);
    return value;
  }

  /// V1 counts static axes from 1.
  int64_t static_axis(std::string_view name) const { return given.has(name) ? positive(name) - 1 : 0; }

  bool channels_last() const { return is_channels_last(given); }

  void set(std::string_view name, Attribute value) { attributes.set(name, std::move(value)); }

  const NodeSettings& given;
  std::string operation;
  Attributes attributes;
};

int add_input(NetworkBuilder& builder, const Origin& origin, const Draft& d) {
  Ints shape;
  if (d.flag("isImage")) {
    shape = {d.positive("imageWidth"), d.positive("imageHeight"), d.positive("imageChannels")};
    if (d.channels_last()) std::ranges::rotate(shape, shape.begin() + 2);
  } else {
    shape = d.given.integers("shape");
  }
  const std::string axis = d.text("dynamicAxis");
  return builder.add_input(origin, shape, axis == "*" ? "" : axis, d.operation == "SparseInputValue");
}

int add_parameter(NetworkBuilder& builder, const Origin& origin, const Draft& d) {
  const Ints shape = d.given.integers("shape");
  if (shape.empty()) fail("a parameter needs at least one dimension");
  const double rate = d.number("learningRateMultiplier", 1);
  const bool has_value = d.given.has("initValue") && !(d.given.is_text("initValue") && d.text("initValue").empty());
  std::string kind = d.text("init");
  if (kind.empty()) {
    kind = !d.text("initFromFilePath").empty()  ? "fromFile"
           : !d.text("initFromLiteral").empty() ? "fromLiteral"
           : has_value                          ? "fromValue"
                                                : "uniform";
  }
  if (kind == "fromFile") {
    const std::string path = d.given.file("initFromFilePath");
    return builder.add_parameter(origin, parse_matrix(SourceText::read(path).chars(), path, shape), rate);
  }
  if (kind == "fromLiteral")
    return builder.add_parameter(origin, parse_matrix(d.text("initFromLiteral"), "the literal", shape), rate);
  if (kind == "zero" || kind == "fixedValue" || kind == "fromValue") {
    const double value = kind == "zero" ? 0 : d.number(kind == "fromValue" ? "initValue" : "value", 0);
    return builder.add_parameter(origin, shape, {.kind = "fixedValue", .value = value}, rate);
  }
  Initializer initializer{kind, d.number("initValueScale", 1), d.integer("initFilterRank", 0),
                          d.integer("initOutputRank", 1)};
  if (const int64_t seed = d.integer("randomSeed", -1); seed >= 0) initializer.seed = seed;
  return builder.add_parameter(origin, shape, initializer, rate);
}

int add_delay(NetworkBuilder& builder, const Origin& origin, const Draft& d,
              const std::function<std::vector<int>()>& inputs) {
  constexpr double kDefaultState = 0.1;
  const double state = d.number("defaultHiddenActivation", kDefaultState);
  const int64_t steps = d.given.has("timeStep") ? d.positive("timeStep") : 1;
  const Ints shape = d.given.has("shape") ? d.given.integers("shape") : Ints{};
  return builder.add_delay(origin, d.operation, steps, shape, [&builder, origin, state, inputs] {
    std::vector<int> operands = inputs();
    if (operands.size() == 1) operands.push_back(builder.add_constant({origin.name + ".initial", origin.place}, state));
    if (operands.size() != 2)
      located(origin.place,
              [&] { fail("a delay takes a sequence and an initial state, not {} nodes", operands.size()); });
    return operands;
  });
}

void draft_times(Draft& d) {
  d.set("outputRank", d.integer("outputRank", 1));
  d.set("inferInputRankToMap", std::max<int64_t>(d.integer("inferInputRankToMap", -1), -1));
  // Quantising was a way to go faster. The exact product is what it approximated.
  if (d.operation == "QuantizedTimes") d.operation = "Times";
}

void draft_reshape(Draft& d) {
  for (const char* name : {"beginAxis", "endAxis"}) {
    if (d.integer(name, 0) != 0) d.set(name, d.static_axis(name));
  }
  d.set("newShape", d.given.integers("shape"));
}

void draft_legacy_reshape(Draft& d) {
  Ints image{d.integer("imageChannels", 0), d.integer("imageWidth", 0), d.integer("imageHeight", 0)};
  if (d.given.has("imageLayout") && !d.channels_last()) std::ranges::rotate(image, image.begin() + 1);
  d.attributes = {{"rows", d.positive("numRows")}, {"newShape", image == Ints{0, 0, 0} ? Ints{} : image}};
}

void draft_slice(Draft& d) {
  d.attributes = {{"axisVec", Ints{d.static_axis("axis")}},
                  {"beginIndexVec", Ints{d.given.integer("beginIndex")}},
                  {"endIndexVec", Ints{d.given.integer("endIndex")}}};
}

void draft_reduction(Draft& d) {
  const int64_t axis = d.integer("axis", 0);
  if (axis < -3) fail("there is no axis {}", axis);
  d.attributes = {{"axisVec", Ints{axis > 0 ? d.static_axis("axis") : special_axis::kAllStatic - axis}},
                  {"reductionOpName", d.given.text("reductionOp")},
                  {"reductionKeepDimensions", axis != -1}};
}

void draft_window(Draft& d, std::string_view kernel_name) {
  if (d.channels_last()) refuse("{} does not support the legacy image layout; use imageLayout='cudnn'", d.operation);
  d.attributes = {{std::string(kernel_name), d.given.integers("kernelShape")},
                  {"strides", d.given.integers("strideShape")},
                  {"autoPadding", d.given.flags("dimPadding")},
                  {"lowerPad", d.given.integers("dimPadLower")},
                  {"upperPad", d.given.integers("dimPadUpper")}};
}

/// The older form, which covers all channels and may be in either layout.
void draft_planar_convolution(Draft& d) {
  d.attributes = {{"channelsLast", d.channels_last()},
                  {"kernelShape", Ints{d.positive("kernelWidth"), d.positive("kernelHeight")}},
                  {"strides", Ints{d.positive("horizontalSubsample"), d.positive("verticalSubsample")}},
                  {"mapCount", Ints{d.positive("outputChannels")}},
                  {"autoPadding", Ints(2, d.flag("zeroPadding") ? 1 : 0)}};
}

void draft_convolution(Draft& d) {
  if (!d.given.has("kernelShape")) return draft_planar_convolution(d);
  draft_window(d, "kernelShape");
  d.set("mapCount", d.given.integers("mapCount"));
  d.set("transpose", d.flag("transpose"));
  if (d.given.has("dimSharing")) d.set("sharing", d.given.flags("dimSharing"));
  if (d.given.has("dimDilation")) d.set("dilation", d.given.integers("dimDilation"));
  if (d.given.has("dimOutputShape") && d.flag("transpose")) d.set("outputShape", d.given.integers("dimOutputShape"));
}

void draft_pooling(Draft& d) {
  draft_window(d, "poolingWindowShape");
  const std::string kind = d.given.text("pool");
  if (kind != "max" && kind != "average") fail("the kind of pooling is {}; expected 'max' or 'average'", quote(kind));
  d.set("poolingType", kind == "average");
  d.set("ceilOutDim", d.flag("ceilOut"));
  d.set("includePad", d.flag("poolIncludePad"));
}

void draft_planar_pooling(Draft& d) {
  d.attributes = {{"channelsLast", d.channels_last()},
                  {"poolingWindowShape", Ints{d.positive("windowWidth"), d.positive("windowHeight")}},
                  {"strides", Ints{d.positive("horizontalSubsample"), d.positive("verticalSubsample")}},
                  {"poolingType", d.operation == "AveragePooling"}};
  d.operation = "Pooling";
}

void draft_batch_normalization(Draft& d) {
  constexpr double kDefaultEpsilon = 1e-5;
  d.attributes = {{"spatial", d.flag("spatial")},
                  {"normalizationTimeConstant", d.number("normalizationTimeConstant", 0)},
                  {"blendTimeConstant", d.number("blendTimeConstant", 0)},
                  {"epsilon", d.number("epsilon", kDefaultEpsilon)},
                  {"channelsLast", d.channels_last()},
                  {"disableRegularization", d.flag("disableRegularization")}};
}

void draft_rnn_stack(Draft& d) {
  const int64_t axis = d.integer("axis", -1);
  if (axis != -1 && axis != 2) fail("a recurrent stack runs along axis -1 or 2, not {}", axis);
  d.attributes = {{"hiddenSize", d.positive("hiddenDims")},
                  {"numLayers", d.positive("numLayers")},
                  {"bidirectional", d.flag("bidirectional")},
                  {"recurrentOp", d.given.text("recurrentOp")},
                  {"alongSample", axis == 2}};
}

void draft_edit_distance(Draft& d) {
  d.attributes = {{"SubstitutionPenalty", d.number("subPen", 1)},
                  {"DeletionPenalty", d.number("delPen", 1)},
                  {"InsertionPenalty", d.number("insPen", 1)},
                  {"SquashInputs", d.flag("squashInputs")},
                  {"TokensToIgnore", d.given.has("tokensToIgnore") ? d.given.integers("tokensToIgnore") : Ints{}},
                  {"firstIsReference", 1}};
}

void draft_random_sample(Draft& d) {
  d.attributes = {{"numSamples", d.positive("sizeOfSampledSet")}, {"allowDuplicates", d.flag("allowDuplicates")}};
}

void draft_trace(Draft& d) {
  const Attributes format = d.given.has("format") ? d.given.record("format") : Attributes{};
  for (const auto& [name, value] : format.entries()) {
    if (name != "labelMappingFile") d.attributes.set(name, value);
  }
  // The model holds the labels, and no path of the machine that trained it.
  if (const std::string file = format.text_or("labelMappingFile", ""); !file.empty())
    d.set("labels", join(data::read_class_names(portable_path(file)), "\n"));
  d.set("say", d.text("say"));
  d.set("logGradientToo", d.flag("logGradientToo"));
  for (const char* name : {"logFrequency", "logFirst", "onlyUpToRow", "onlyUpToT"}) {
    if (d.given.has(name)) d.set(name, d.given.integer(name));
  }
}

void draft_dropout(Draft& d) {
  if (!d.given.has("dropoutRate")) return;
  const double rate = d.given.number("dropoutRate");
  if (rate < 0 || rate >= 1) fail("dropoutRate must be at least 0 and less than 1, not {}", rate);
  d.set("dropoutRate", rate);
}

const std::map<std::string_view, void (*)(Draft&)>& drafters() {
  static const std::map<std::string_view, void (*)(Draft&)> table{
      {"AveragePooling", draft_planar_pooling},
      {"BatchNormalization", draft_batch_normalization},
      // The trainer chooses the precision of each operation.
      {"Cast", [](Draft& d) { d.operation = "Pass"; }},
      {"Convolution", draft_convolution},
      {"Crop",
       [](Draft& d) {
         if (d.given.has("xOffset")) d.set("offset", Ints{d.given.integer("xOffset"), d.given.integer("yOffset")});
       }},
      {"Dropout", draft_dropout},
      {"EditDistanceError", draft_edit_distance},
      {"EnvironmentInput", [](Draft& d) { d.set("property", d.given.text("propertyName")); }},
      {"ForwardBackward",
       [](Draft& d) {
         d.attributes = {{"BlankTokenId", d.given.integer("blankTokenId")},
                         {"DelayConstraint", d.integer("delayConstraint", -1)}};
       }},
      {"InvStdDev", [](Draft&) {}},
      {"LegacyReshape", draft_legacy_reshape},
      {"MaxPooling", draft_planar_pooling},
      {"Mean", [](Draft&) {}},
      {"NCEBasedCrossEntropyWithSoftmax", [](Draft& d) { d.set("evalMode", 2); }},
      {"OptimizedRNNStack", draft_rnn_stack},
      {"Pooling", draft_pooling},
      {"QuantizedTimes", draft_times},
      {"ROIPooling",
       [](Draft& d) {
         d.attributes = {{"roiOutputShape", d.given.integers("roiOutputShape")},
                         {"spatialScale", d.given.number("featureScale")}};
       }},
      {"RandomSample", draft_random_sample},
      {"RandomSampleInclusionFrequency", draft_random_sample},
      {"ReduceElements", draft_reduction},
      {"Reshape", draft_reshape},
      {"RowRepeat", [](Draft& d) { d.set("repeats", d.positive("numRepeats")); }},
      {"Slice", draft_slice},
      {"Splice", [](Draft& d) { d.set("axis", d.static_axis("axis")); }},
      {"Times", draft_times},
      {"Trace", draft_trace},
      {"TransposeAxes",
       [](Draft& d) { d.attributes = {{"axis1", d.positive("axis1") - 1}, {"axis2", d.positive("axis2") - 1}}; }},
      {"Unpooling", [](Draft& d) { draft_window(d, "unpoolingWindowShape"); }},
  };
  return table;
}

}  // namespace

int add_v1_node(NetworkBuilder& builder, const Origin& origin, const std::string& type, const NodeSettings& settings,
                const std::function<std::vector<int>()>& inputs) {
  const auto renamed = v1::renamed_operations().find(type);
  Draft draft{settings, renamed == v1::renamed_operations().end() ? type : std::string(renamed->second)};
  const std::string& operation = draft.operation;
  if (type == "InputValue" || type == "SparseInputValue") return add_input(builder, origin, draft);
  if (type == "LearnableParameter") return add_parameter(builder, origin, draft);
  if (operation == "PastValue" || operation == "FutureValue") return add_delay(builder, origin, draft, inputs);

  static const std::vector<std::string_view> known = translated_operations();
  if (type == "Plugin") {
    draft.operation = "Foreign";
    draft.attributes = plugin_node(program_plugins(), settings.text("operationName"), settings.record("settings"),
                                   settings.integer("result"));
  } else if (const auto drafter = drafters().find(operation); drafter != drafters().end()) {
    drafter->second(draft);
  } else if (!std::ranges::binary_search(known, operation)) {
    refuse("the operation {} is not supported; the nearest are {}", quote(type),
           nearest_names(type, {known.begin(), known.end()}));
  }
  std::vector<int> operands = inputs();
  if (operands.empty() && operation != "EnvironmentInput") fail("{} needs an operand", type);
  v1::reorder_operands(operation, operands);
  constexpr size_t kOperandsWithoutCount = 5;
  if (operation == "BatchNormalization" && operands.size() == kOperandsWithoutCount)
    operands.push_back(builder.add_constant({origin.name + ".run_sample_count", origin.place}, 0));
  return builder.add_operation(origin, operation, std::move(operands), std::move(draft.attributes));
}

bool is_channels_last(const NodeSettings& settings) {
  const std::string layout = settings.has("imageLayout") ? settings.text("imageLayout") : "CHW";
  const std::string lowered = lower_case(layout);
  if (lowered == "hwc" || lowered == "legacy") return true;
  if (lowered == "chw" || lowered == "cudnn") return false;
  fail("imageLayout is {}; expected 'cudnn', 'CHW', 'legacy' or 'HWC'", quote(layout));
}

std::vector<std::string> v1_types() {
  std::vector<std::string> types;
  for (const std::string_view operation : translated_operations()) types.emplace_back(operation);
  for (const auto& [operation, drafter] : drafters()) types.emplace_back(operation);
  for (const auto& [type, operation] : v1::renamed_operations()) types.emplace_back(type);
  return types;
}

void set_v1_operands(NetworkBuilder& builder, int node, std::vector<int> operands) {
  const NetworkNode& old = builder.node(node);
  if (is_delay(old) && operands.size() == 1) operands.push_back(old.inputs.at(1));
  v1::reorder_operands(old.operation, operands);
  builder.set_inputs(node, std::move(operands));
}

std::string v1_type(const NetworkNode& node) {
  if (node.operation == "Input") return node.attributes.flag("sparse") ? "SparseInputValue" : "InputValue";
  if (node.operation == "Parameter") return "LearnableParameter";
  for (const char* type : {"Cosine", "ExponentialLinearUnit", "If", "MaxUnpooling", "NDCG1Eval", "RectifiedLinear",
                           "RowStack", "SquareError", "SumElements", "TransposeDimensions"}) {
    if (v1::renamed_operations().at(type) == node.operation) return type;
  }
  return node.operation;
}

std::vector<int> v1_operands(const NetworkNode& node) {
  std::vector<int> positions(node.inputs.size());
  std::iota(positions.begin(), positions.end(), 0);
  v1::reorder_operands(node.operation, positions);
  std::vector<int> operands(positions.size());
  for (size_t i = 0; i < positions.size(); ++i) operands[positions[i]] = node.inputs[i];
  return operands;
}

}  // namespace cntk
