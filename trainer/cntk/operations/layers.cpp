// Products, convolutions, normalisations, and the other operations that layers are made of.
#include <algorithm>
#include <numeric>

#include "operations/term.h"

namespace cntk::operations {
namespace {

/// The window has `rank` axes and then covers all the channels, whatever a short list says of the other axes.
Attributes over_all_channels(Attributes settings, size_t rank) {
  for (const std::string key : {"strides", "sharing", "autoPadding", "dilation"}) {
    Ints values = settings.ints(key);
    if (values.size() > rank || values.empty()) continue;
    values.resize(rank, values.back());
    values.push_back(key == "autoPadding" ? 0 : 1);
    settings.set(key, values);
  }
  return settings;
}

Attributes window_settings(const Call& x, bool is_transposed) {
  Attributes attributes{{"transpose", is_transposed}};
  for (const std::string key : {"strides", "sharing", "autoPadding", "dilation"})
    attributes.set(key, x.settings.ints_or(key, {key == "autoPadding" && x.settings.has("lowerPad") ? 0 : 1}));
  for (const char* key : {"lowerPad", "upperPad"}) {
    if (x.settings.has(key)) attributes.set(key, x.settings.ints(key));
  }
  return attributes;
}

bool has_channels(const Call& x) {
  const int64_t rank = x.settings.integer_or("reductionRank", 1);
  if (rank != 0 && rank != 1) fail("the reduction rank must be 0 or 1, not {}", rank);
  return rank == 1;
}

Term with_axis(const Term& x, int64_t axis) { return op("ExpandDims", {x}, {{"axis", axis}}); }

FunctionPtr convolve(const Term& weights, const Term& x, const Attributes& attributes, bool is_sequential,
                     const std::string& name) {
  if (!is_sequential) return primitive("Convolution", {weights, x}, attributes, name);
  // The translation knows this chain from CNTK's files, and convolves the sequences without padding them.
  const Term padded =
      op("Sequence::Unpack", {x}, {{"sequenceUnpackPaddingValue", 0.0}, {"sequenceUnpackSuppressMaskOutput", true}});
  const Term convolved = primitive("Convolution", {weights, swap_axes(padded, -1, -2)}, attributes);
  const Term lengths = primitive("ConvolutionSequenceShape", {weights, x}, attributes);
  return op("ToSequence", {swap_axes(convolved, -1, -2), op("StopGradient", {lengths})},
            {{"sequenceAxisNamePrefix", std::string("ConvOverSequenceAxisPrefix")}}, name);
}

FunctionPtr convolution(const Call& call) {
  const int64_t groups = call.settings.integer_or("groups", 1);
  const bool is_sequential = call.settings.flag("sequential");
  if (groups < 1 || (groups > 1 && !has_channels(call)))
    fail("there can't be {} groups with this reduction rank", groups);
  Attributes attributes = window_settings(call, false).with("groups", groups);
  if (!has_channels(call)) {
    const int64_t rank = std::ssize(shape_of(call[1])) + (is_sequential ? 1 : 0);
    return Call{call.operands, {}, call.name}.block("Convolution", [&](const Call& x) {
      return convolve(with_axis(x[0], rank), with_axis(x[1], special_axis::kEnd), over_all_channels(attributes, rank),
                      is_sequential, {});
    });
  }
  // Row-major: maps and channels, or just channels, and then the window.
  const Ints filters = call[0].variable->type.shape.value_or(Ints{});
  const auto open = std::ranges::find(filters, functions::kInferred);
  if (open != filters.end() && open - filters.begin() < 2) {
    attributes = over_all_channels(attributes, filters.end() - open - 1);
  } else if (groups > 1 && filters.size() >= 2) {
    attributes = over_all_channels(attributes, filters.size() - 2);
  }
  return convolve(call[0], call[1], attributes, is_sequential, call.name);
}

FunctionPtr transposed_convolution(const Call& call) {
  const Attributes attributes =
      window_settings(call, true).with("outputShape", call.settings.ints_or("outputShape", {0}));
  if (has_channels(call)) return primitive("Convolution", call.operands, attributes, call.name);
  return Call{call.operands, {}, call.name}.block("ConvolutionTranspose", [&](const Call& x) {
    return primitive("Convolution", {with_axis(x[0], special_axis::kEnd), with_axis(x[1], special_axis::kEnd)},
                     over_all_channels(attributes, shape_of(x[1]).size()));
  });
}

Operation pooling(const std::string& operation) {
  return [operation](Call x) {
    if (operation != "Pooling" && x.settings.integer("poolingType") != 0) fail("it has only max pooling");
    if (operation == "ROIPooling") return x.primitive(operation);
    x.settings = x.settings.with("strides", x.settings.ints_or("strides", {1}))
                     .with("autoPadding", x.settings.ints_or("autoPadding", {0}));
    return x.primitive(operation);
  };
}

FunctionPtr dropout(Call x) {
  const double rate = x.settings.real("dropoutRate");
  if (!(rate >= 0 && rate < 1)) fail("a dropout rate must be at least 0 and less than 1, not {}", rate);
  // Without a fixed seed, the mask would depend on the uid, and so on all that the process has made before.
  x.settings.set("fixedSeed", x.settings.integer("rngSeed"));
  return x.primitive("Dropout");
}

Term local_response_normalization(const Call& x) {
  const int64_t radius = x.settings.integer("depthRadius");
  const Ints margin{0, 0, radius};
  const Term squares =
      op("Pad", {x[0] * x[0]},
         {{"paddingHead", margin}, {"paddingFoot", margin}, {"paddingMode", 0}, {"paddingConstantValue", 0.0}});
  const Term means = op("Pooling", {squares}, {{"poolingType", 1}, {"poolingWindowShape", Ints{1, 1, 2 * radius + 1}}});
  const Term logarithm = op("Log", {means * x.settings.real("alpha") + x.settings.real("bias")});
  return x[0] * op("Exp", {logarithm * -x.settings.real("beta")});
}

Term mean_variance_normalization(const Call& x) {
  const double epsilon = x.settings.real_or("epsilon", 1e-5);
  if (epsilon < 0) fail("epsilon can't be negative, but is {}", epsilon);
  Ints axes{special_axis::kAllStatic};
  if (!x.settings.flag("useStatsAcrossChannels") && shape_of(x[0]).size() > 1) {
    axes.resize(shape_of(x[0]).size() - 1);
    std::iota(axes.begin(), axes.end(), 0);
  }
  Term centred = x[0] - reduce("Mean", x[0], axes);
  if (!x.settings.flag("doVarianceScaling")) return centred;
  return centred / (Term(op("Sqrt", {reduce("Mean", centred * centred, axes)})) + epsilon);
}

Term image_scaler(const Call& x) {
  const Tensor& biases = x.settings.tensor("biases");
  const Tensor by_channel =
      biases.converted(x[0].variable->type.dtype.value_or(DType::f32)).reshaped({biases.size(), 1, 1});
  return x[0] * x.settings.real("scaler") + make_leaf(functions::Variable::Kind::constant, by_channel);
}

Operation product(const std::string& operation) {
  return [operation](Call x) {
    x.settings.set("outputRank", x.settings.integer_or("outputRank", 1));
    if (operation == "Times") x.settings.set("inferInputRankToMap", x.settings.integer_or("inferInputRankToMap", -1));
    return x.primitive(operation);
  };
}

}  // namespace

Table layer_operations() {
  Table all{{"Times", product("Times")},
            {"TransposeTimes", product("TransposeTimes")},
            {"Convolution", convolution},
            {"ConvolutionTranspose", transposed_convolution},
            {"Dropout", dropout},
            {"LocalResponseNormalization", as_block("LocalResponseNormalization", local_response_normalization)},
            {"MeanVarianceNormalization", as_block("MeanVarianceNormalization", mean_variance_normalization)},
            {"PerDimMeanVarianceNormalize",
             as_block("PerDimMeanVarianceNormalize", [](const Call& x) { return (x[0] - x[1]) * x[2]; })},
            {"ImageScaler", as_block("ImageScaler", image_scaler)}};
  for (const char* name : {"Pooling", "ROIPooling", "Unpooling"}) all[name] = pooling(name);
  for (const char* name : {"BatchNormalization", "OptimizedRNNStack", "RandomSample", "RandomSampleInclusionFrequency"})
    all[name] = as_primitive(name);
  return all;
}

}  // namespace cntk::operations
