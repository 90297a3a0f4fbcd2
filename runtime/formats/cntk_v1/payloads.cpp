#include "formats/cntk_v1/payloads.h"

#include <algorithm>
#include <limits>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "formats/cntk/translation.h"

namespace cntk::v1 {
namespace {

struct Payload {
  void set(std::string_view name, Attribute value) const { node.attributes.set(name, std::move(value)); }
  bool since(int64_t version) const { return dialect.version >= version; }
  void refuse_later(const std::string& what) const {
    node.operation = "Foreign";
    set("what", what);
  }

  /// V1 counts static axes from 1.
  int64_t axis() const {
    const int64_t index = file.integer();
    if (index < -3 || index >= special_axis::kAllStatic) file.fail_damaged("an axis");
    return index > 0 ? index - 1 : special_axis::kAllStatic - index;
  }

  Cursor& file;
  const Dialect& dialect;
  NetworkNode& node;
};

constexpr int64_t kChannelsLast = 0;

void read_input(const Payload& p) {
  const int64_t rows = p.file.size();
  p.file.size();
  Ints shape = p.file.shape(true);
  if (rows != 0 && rows != element_count(shape)) shape = {rows};
  const std::string axis = p.since(8) && p.file.integer() == 1 ? p.file.text() : "";
  if (p.since(10)) p.file.number<float>();
  p.node.attributes = {
      {"shape", shape}, {"dtype", p.dialect.type}, {"batch", 1}, {"sparse", p.node.operation == "SparseInputValue"}};
  if (!axis.starts_with("__noSequenceAxis")) p.set("axis", axis == "*" ? "" : axis);
  p.node.operation = "Input";
}

void set_value(const Payload& p, const Tensor& value, bool learnable) {
  p.node.operation = "Parameter";
  p.node.attributes = {{"value", value}, {"dtype", p.dialect.type}, {"learnable", learnable}};
}

void read_parameter(const Payload& p) {
  const double rate = p.since(3) ? p.file.real(DType::f32) : static_cast<double>(p.file.flag());
  Ints shape;
  if (p.since(3)) {
    shape = p.file.shape();
  } else {
    const int64_t rows = p.file.size();
    const int64_t columns = p.file.size();
    shape = rows != 0 ? Ints{rows} : p.file.shape(true);
    if (rows != 0 || columns > 1) shape.push_back(columns);
  }
  std::ranges::reverse(shape);
  const Tensor value = p.file.matrix();
  if (value.size() != element_count(shape)) p.file.fail_damaged(format("{} weights", to_string(shape)));
  set_value(p, value.reshaped(shape), rate != 0);
  p.set("rate", rate);
}

void read_statistic(const Payload& p) {
  const bool computed = p.file.flag() != 0;
  set_value(p, p.file.matrix(), false);
  p.set("statistic", 1);
  if (!computed) p.refuse_later("a statistic that was saved before it had seen any data");
}

void read_times(const Payload& p) {
  p.set("outputRank", p.since(3) ? p.file.size() : 1);
  if (p.since(12)) p.set("inferInputRankToMap", p.file.integer());
  if (p.node.operation != "QuantizedTimes") return;
  // Quantising was a way to go faster. The exact product is what it approximated.
  p.file.take(2 * sizeof(int64_t));
  p.node.operation = "Times";
}

void read_transpose(const Payload& p) {
  const int64_t first = p.since(3) ? p.axis() : 0;
  const int64_t second = p.since(3) ? p.axis() : 1;
  p.node.attributes = {{"axis1", first}, {"axis2", second}};
  if (!p.since(25) || first != special_axis::kAllStatic || second != first) return;
  Ints order;
  for (int64_t left = p.file.count(); left > 0; --left) order.push_back(static_cast<int32_t>(p.file.size()));
  p.set("axisVec", order);
}

void read_reshape(const Payload& p) {
  for (const char* name : {"beginAxis", "endAxis"}) {
    if (const int64_t axis = p.axis(); axis < special_axis::kAllStatic) p.set(name, axis);
  }
  p.set("newShape", p.file.shape());
}

void read_legacy_reshape(const Payload& p) {
  p.set("rows", p.file.size());
  // Early files have a width of 0 where there is no image.
  const bool is_blank = !p.since(3) && Cursor(p.file).size() == 0;
  if (is_blank) p.file.take(3 * sizeof(int64_t));
  p.set("newShape", is_blank ? Ints{} : p.file.shape(!p.since(3)));
}

void read_slice(const Payload& p) {
  Ints axes;
  Ints begins;
  Ints ends;
  Ints strides;
  for (int64_t left = p.since(22) ? p.file.integer() : 1; left > 0; --left) {
    begins.push_back(static_cast<int32_t>(p.file.size()));
    ends.push_back(begins.back() + static_cast<int32_t>(p.file.size()));
    axes.push_back(p.since(3) ? p.axis() : 0);
    strides.push_back(p.since(27) ? p.file.integer() : 1);
  }
  p.node.attributes = {
      {"axisVec", axes}, {"beginIndexVec", begins}, {"endIndexVec", ends}, {"sliceStridesVec", strides}};
}

void read_reduction(const Payload& p) {
  Ints axes;
  for (int64_t left = p.since(27) ? p.file.integer() : 1; left > 0; --left) axes.push_back(p.axis());
  p.set("axisVec", axes);
  p.set("reductionOpName", p.file.text());
  p.set("reductionKeepDimensions", p.since(24) ? p.file.flag() != 0 : axes != Ints{special_axis::kAll});
}

void read_crop(const Payload& p) {
  const auto x = p.file.number<double>();
  const auto y = p.file.number<double>();
  constexpr double kLargest = std::numeric_limits<int32_t>::max();
  if (x >= 0 && y >= 0 && x < kLargest && y < kLargest)
    p.set("offset", Ints{static_cast<int64_t>(x), static_cast<int64_t>(y)});
}

void read_where(const Payload& p) {
  if (p.since(11) && p.file.text().starts_with("__noSequenceAxis")) p.set("newDynamicAxes", Ints{special_axis::kBatch});
}

void read_delay(const Payload& p) {
  p.set("offset", p.file.integer());
  if (p.since(4)) {
    p.node.shape_hint = p.file.shape();
  } else {
    p.node.shape_hint = Ints{p.file.size()};
    p.file.size();
  }
  constexpr double kFirstDefaultState = 0.1;
  p.set("initial", p.since(2) ? p.file.real(p.dialect.type) : kFirstDefaultState);
  p.set("dtype", p.dialect.type);
}

void read_rnn_stack(const Payload& p) {
  for (const char* name : {"bidirectional", "numLayers", "hiddenSize"}) p.set(name, p.file.size());
  const std::map<std::string, std::string> old_names{
      {"LSTM", "lstm"}, {"GRU", "gru"}, {"RNN_RELU", "rnnReLU"}, {"RNN_TANH", "rnnTanh"}};
  const std::string cell = p.file.text();
  p.set("recurrentOp", old_names.contains(cell) ? old_names.at(cell) : cell);
  if (p.since(14)) p.set("alongSample", p.file.integer() == 2);
}

/// What convolution and pooling have had in common since version 5. Returns the layout.
int64_t read_window(const Payload& p, std::string_view kernel_name) {
  p.set(kernel_name, p.file.shape());
  p.set("mapCount", p.file.shape());
  p.set("strides", p.file.shape());
  p.set("sharing", p.file.flags());
  p.set("autoPadding", p.file.flags());
  p.set("lowerPad", p.file.shape());
  p.set("upperPad", p.file.shape());
  p.set("poolingType", p.file.integer() == 2);
  const int64_t layout = p.file.integer();
  p.file.size();
  if (p.since(9)) p.set("transpose", p.file.flag());
  if (p.since(20)) p.set("outputShape", p.file.shape());
  if (p.since(21)) p.set("ceilOutDim", p.file.flag());
  if (p.since(23)) p.set("includePad", p.file.flag());
  return layout;
}

void read_convolution(const Payload& p) {
  int64_t layout = 0;
  bool is_planar = true;
  if (p.since(5)) {
    layout = read_window(p, "kernelShape");
    is_planar = p.file.flag() != 0;
    if (p.since(18)) p.set("dilation", p.file.shape());
  } else {
    for (const char* name : {"kernelShape", "strides"}) p.set(name, Ints{p.file.size(), p.file.size()});
    p.set("mapCount", Ints{p.file.integer()});
    layout = p.file.integer();
    p.set("autoPadding", Ints{p.file.flag()});
    p.file.size();
  }
  if (!is_planar) {
    if (layout == kChannelsLast) p.refuse_later("an N-dimensional convolution in the channels-last layout");
    return;
  }
  p.set("channelsLast", layout == kChannelsLast);
  // The third axis of a planar convolution is always the whole of the channels.
  for (const char* name : {"kernelShape", "strides", "autoPadding"}) {
    Ints values = p.node.attributes.ints(name);
    values.resize(std::min<size_t>(values.size(), 2));
    p.set(name, values);
  }
}

void read_planar_pooling(const Payload& p) {
  const int64_t width = p.file.integer();
  p.set("channelsLast", p.file.integer() == kChannelsLast);
  p.set("poolingWindowShape", Ints{width, p.file.size()});
  p.set("strides", Ints{p.file.size(), p.file.size()});
  p.set("poolingType", p.node.operation == "AveragePooling");
  p.node.operation = "Pooling";
}

void read_roi_pooling(const Payload& p) {
  p.set("roiOutputShape", p.file.shape());
  if (!p.since(26)) return;
  p.set("poolingType", p.file.integer() == 2);
  p.set("spatialScale", p.file.number<double>());
}

void read_batch_normalization(const Payload& p) {
  // Before version 6 the node had a version of its own.
  const int64_t revision = p.since(6) ? 4 : p.file.integer() & 0xffff;
  if (!p.since(6)) p.file.take(sizeof(int32_t) + sizeof(bool));
  p.set("spatial", p.file.flag());
  p.set("normalizationTimeConstant", p.file.number<double>());
  if (p.since(6)) p.set("blendTimeConstant", p.file.number<double>());
  if (revision >= 2) {
    p.set("channelsLast", p.file.integer() == kChannelsLast);
    // Version 19 says only whether the count is 0.
    if (p.dialect.version == 19) p.file.flag();
    if (p.dialect.version != 19) p.set("runCount", p.file.size());
  }
  constexpr double kFirstEpsilon = 1e-5;
  p.set("epsilon", revision >= 3 ? p.file.number<double>() : kFirstEpsilon);
  if (revision >= 3) p.file.flag();
}

void read_seed(const Payload& p) {
  if (!p.since(16)) return;
  p.set("rngSeed", p.since(17) || p.dialect.seed_bytes == sizeof(int64_t) ? p.file.size() : p.file.integer());
  p.file.size();
}

void read_random_sample(const Payload& p) {
  p.set("allowDuplicates", p.file.flag());
  p.set("numSamples", p.file.size());
  read_seed(p);
}

void read_trace(const Payload& p) {
  constexpr int kFormatStrings = 8;
  p.file.text();
  p.file.take(2 * sizeof(int64_t) + 2 * sizeof(bool));
  p.file.text();
  p.file.take(2 * sizeof(bool));
  for (int i = 0; i < kFormatStrings; ++i) p.file.skip_narrow_text();
  p.file.take(2 * sizeof(int64_t));
  p.node.operation = "Pass";
}

void read_edit_distance(const Payload& p) {
  for (const char* name : {"SubstitutionPenalty", "DeletionPenalty", "InsertionPenalty"})
    p.set(name, p.file.real(DType::f32));
  p.set("SquashInputs", p.file.flag());
  Ints ignored;
  for (int64_t left = p.file.count(); left > 0; --left) ignored.push_back(p.file.size());
  p.set("TokensToIgnore", ignored);
  p.set("firstIsReference", 1);
}

void read_forward_backward(const Payload& p) {
  p.set("DelayConstraint", p.file.integer());
  p.set("BlankTokenId", p.file.size());
}

void read_noise_contrastive_estimation(const Payload& p) {
  // The earliest files have no mode, and go straight on to the next name.
  constexpr int64_t kTraining = 2;
  Cursor ahead = p.file;
  const int64_t mode = ahead.integer();
  if (mode <= kTraining) p.file = ahead;
  p.set("evalMode", std::min(mode, kTraining));
}

void read_lattice_criterion(const Payload& p) {
  constexpr int kPaths = 5;
  for (int i = 0; i < kPaths; ++i) p.file.text();
  p.file.take(6 * sizeof(double) + 2 * sizeof(bool));
}

using Reader = void (*)(const Payload&);

const std::map<std::string_view, Reader>& readers() {
  static const std::map<std::string_view, Reader> table{
      {"AveragePooling", read_planar_pooling},
      {"BatchNormalization", read_batch_normalization},
      {"Cast", [](const Payload& p) { p.set("newDataType", p.dialect.type == DType::f64 ? 2 : 1); }},
      {"Convolution", read_convolution},
      {"Crop", read_crop},
      {"Dropout", read_seed},
      {"DynamicAxis", [](const Payload& p) { p.refuse_later("an axis, which has no value,"); }},
      {"EditDistanceError", read_edit_distance},
      {"EnvironmentInput", [](const Payload& p) { p.set("property", p.file.text()); }},
      {"EyeLikeOp", [](const Payload& p) { p.file.flag(); }},
      {"ForwardBackward", read_forward_backward},
      {"FutureValue", read_delay},
      {"InputValue", read_input},
      {"InvStdDev", read_statistic},
      {"LatticeSequenceWithSoftmax", read_lattice_criterion},
      {"LearnableParameter", read_parameter},
      {"LegacyReshape", read_legacy_reshape},
      {"MaxPooling", read_planar_pooling},
      {"Mean", read_statistic},
      {"NCEBasedCrossEntropyWithSoftmax", read_noise_contrastive_estimation},
      {"OptimizedRNNStack", read_rnn_stack},
      {"PastValue", read_delay},
      {"Pooling", [](const Payload& p) { read_window(p, "poolingWindowShape"); }},
      {"QuantizedTimes", read_times},
      {"ROIPooling", read_roi_pooling},
      {"RandomSample", read_random_sample},
      {"RandomSampleInclusionFrequency", read_random_sample},
      {"ReduceElements", read_reduction},
      {"Reshape", read_reshape},
      {"RowRepeat", [](const Payload& p) { p.set("repeats", p.file.size()); }},
      {"SequenceWithSoftmax", [](const Payload&) {}},
      {"Slice", read_slice},
      {"SparseInputValue", read_input},
      {"Splice", [](const Payload& p) { p.set("axis", p.since(3) ? p.axis() : 0); }},
      {"Times", read_times},
      {"ToSequence", [](const Payload& p) { p.file.text(); }},
      {"Trace", read_trace},
      {"TransposeAxes", read_transpose},
      {"TransposeTimes", read_times},
      {"UnpackSequence",
       [](const Payload& p) {
         p.set("sequenceUnpackPaddingValue", p.file.real(p.dialect.type));
         p.file.flag();
       }},
      {"Unpooling", [](const Payload& p) { read_window(p, "unpoolingWindowShape"); }},
      {"Where", read_where},
  };
  return table;
}

}  // namespace

std::vector<std::string_view> operations_with_payloads() {
  std::vector<std::string_view> names;
  for (const auto& [name, reader] : readers()) names.push_back(name);
  return names;
}

const std::map<std::string_view, std::string_view>& renamed_operations() {
  static const std::map<std::string_view, std::string_view> names{
      {"ColumnElementTimes", "ElementTimes"},
      {"Cosine", "Cos"},
      {"Delay", "PastValue"},
      {"ErrorPrediction", "ClassificationError"},
      {"ExponentialLinearUnit", "ELU"},
      {"If", "Select"},
      {"MaxUnpooling", "Unpooling"},
      {"NDCG1Eval", "NDCG"},
      {"PerDimMeanVarDeNormalizationNode", "PerDimMeanVarDeNormalization"},
      {"PerDimMeanVarNormalizationNode", "PerDimMeanVarNormalization"},
      {"RNN", "OptimizedRNNStack"},
      {"ReconcileMBLayout", "ReconcileDynamicAxis"},
      {"RectifiedLinear", "ReLU"},
      {"RowElementTimes", "ElementTimes"},
      {"RowSlice", "Slice"},
      {"RowStack", "Splice"},
      {"Scale", "ElementTimes"},
      {"SquareError", "SquaredError"},
      {"SumElements", "SumAll"},
      {"ToBatchAxisNode", "ToBatch"},
      {"Transpose", "TransposeAxes"},
      {"TransposeDimensions", "TransposeAxes"},
      {"UnpackBatchAxis", "UnpackBatch"}};
  return names;
}

void read_payload(Cursor& file, const Dialect& dialect, NetworkNode& node) {
  if (const auto found = renamed_operations().find(node.operation); found != renamed_operations().end())
    node.operation = found->second;
  if (const auto found = readers().find(node.operation); found != readers().end())
    return found->second({file, dialect, node});
  static const std::vector<std::string_view> known = translated_operations();
  if (!std::ranges::binary_search(known, node.operation)) {
    refuse("node {} is a {}, which CNTK could not load either, or the file is damaged", quote(node.shown_name()),
           quote(node.operation));
  }
}

}  // namespace cntk::v1
