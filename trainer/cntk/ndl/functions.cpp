#include "ndl/functions.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "builder/v1_nodes.h"
#include "config/words.h"
#include "data/formats/lines.h"

namespace cntk::ndl {
namespace {

using Texts = std::vector<std::string>;

/// What a call tells a V1 node: settings from its operands, else its options, else defaults.
class CallSettings : public NodeSettings {
 public:
  CallSettings(const Term& call, const Arguments& arguments) : call_(call), arguments_(arguments) {}

  void set(std::string_view name, Texts value) { given_[std::string(name)] = std::move(value); }
  /// The setting comes from an option of another name, if the call has that.
  void take(std::string_view name, std::string_view option, const std::string& absent = "") {
    if (has(option)) set(name, get(option));
    if (!has(name) && !absent.empty()) set(name, {absent});
  }
  void otherwise(std::string_view name, const std::string& absent) { take(name, name, absent); }

  bool has(std::string_view name) const override {
    asked_.emplace_back(name);
    return given_.contains(name) || call_.find_option(name) != nullptr;
  }
  bool is_text(std::string_view name) const override { return !data::parse_number(text(name)); }
  double number(std::string_view name) const override {
    return with_context(std::string(name), [&] { return as_number(text(name)); });
  }
  int64_t integer(std::string_view name) const override { return whole(name, text(name)); }
  bool flag(std::string_view name) const override {
    return with_context(std::string(name), [&] { return as_flag(text(name)); });
  }
  std::string text(std::string_view name) const override {
    const Texts value = get(name);
    if (value.size() != 1) fail("{}: expected one value, found {}", name, value.size());
    return value[0];
  }
  Ints integers(std::string_view name) const override {
    Ints values;
    for (const std::string& element : get(name)) values.push_back(whole(name, element));
    return values;
  }
  Ints flags(std::string_view name) const override {
    Ints values;
    for (const std::string& element : get(name)) values.push_back(as_flag(element) ? 1 : 0);
    return values;
  }
  Attributes record(std::string_view) const override { return {}; }
  std::string file(std::string_view name) const override { return portable_path(text(name)); }

  Texts get(std::string_view name) const {
    if (!has(name)) fail("{} needs the option {}", call_.text, quote(name));
    const auto given = given_.find(name);
    return given != given_.end() ? given->second : arguments_.constants(*call_.find_option(name));
  }

  void warn_of_unread_options() const {
    // These chose between ways of computing the same thing.
    const Texts harmless{"tag", "initOnCPUOnly", "eval", "engine", "maxTempMemSizeInSamples", "precision"};
    for (const Term& part : call_.parts) {
      const auto is_it = [&](const std::string& name) { return same_name(name, part.option); };
      if (part.option.empty() || std::ranges::any_of(harmless, is_it) || std::ranges::any_of(asked_, is_it)) continue;
      arguments_.warn(part, format("the option {} has no effect here{}", part.option, suggestion(part.option, asked_)));
    }
  }

 private:
  static int64_t whole(std::string_view name, const std::string& text) {
    constexpr double kLargestExact = 1LL << 53;
    const double value = data::parse_number(text).value_or(NAN);
    if (value != std::floor(value) || std::abs(value) > kLargestExact)
      fail("{}: expected a whole number, found {}", name, quote(text));
    return static_cast<int64_t>(value);
  }

  const Term& call_;
  const Arguments& arguments_;
  std::map<std::string, Texts, std::less<>> given_;
  mutable Texts asked_;
};

/// A call on its way to becoming a V1 node.
struct Draft {
  /// Each operand is a setting of that name or, where the name is empty, a node.
  void bind(const std::vector<std::string_view>& roles) {
    if (operands.size() != roles.size()) fail("{} takes {} operands, not {}", type, roles.size(), operands.size());
    std::vector<const Term*> nodes;
    for (size_t i = 0; i < roles.size(); ++i) {
      if (roles[i].empty()) nodes.push_back(operands[i]);
      if (!roles[i].empty()) settings.set(roles[i], arguments.constants(*operands[i]));
    }
    operands = std::move(nodes);
  }

  /// The operands are sizes. For an image, the last three are width, height and channels.
  void bind_shape(bool is_image) {
    Texts sizes;
    for (const Term* size : std::exchange(operands, {}))
      std::ranges::copy(arguments.constants(*size), std::back_inserter(sizes));
    if (is_image && sizes.size() < 3) fail("an image needs a width, a height and a number of channels");
    if (is_image) settings.otherwise("imageLayout", "HWC");
    if (is_image && is_channels_last(settings)) std::rotate(sizes.end() - 3, sizes.end() - 1, sizes.end());
    settings.set("shape", sizes);
  }

  const Arguments& arguments;
  std::string type;
  std::vector<const Term*> operands;
  CallSettings settings;
};

void draft_input(Draft& d) {
  const bool is_image = d.type.ends_with("ImageInput");
  // A fourth operand once gave the number of images.
  if (is_image && d.operands.size() == 4) d.operands.pop_back();
  d.bind_shape(is_image);
  d.type = d.type.starts_with("Sparse") ? "SparseInputValue" : "InputValue";
}

void draft_parameter(Draft& d) {
  d.bind_shape(d.type == "ImageParameter");
  d.type = "LearnableParameter";
  CallSettings& settings = d.settings;
  for (const char* name : {"needGradient", "needsGradient", "computeGradient"}) {
    if (settings.has(name) && !settings.flag(name)) settings.set("learningRateMultiplier", {"0"});
  }
  settings.otherwise("init", "uniform");
  for (const char* kind : {"fixedValue", "uniform", "gaussian", "bilinear", "fromFile", "heNormal"}) {
    if (same_name(settings.text("init"), kind)) settings.set("init", {kind});
  }
  if (settings.text("init") != "bilinear") return;
  const std::string channels = settings.get("shape").at(0);
  settings.set("shape", {settings.text("kernelWidth"), settings.text("kernelHeight"), channels, channels});
}

void draft_constant(Draft& d) {
  d.bind({"value"});
  d.type = "LearnableParameter";
  for (const char* name : {"rows", "cols"}) d.settings.otherwise(name, "1");
  d.settings.set("shape", {d.settings.text("rows"), d.settings.text("cols")});
  d.settings.set("init", {"fixedValue"});
  d.settings.set("learningRateMultiplier", {"0"});
}

void draft_delay(Draft& d) {
  d.operands.size() == 3 ? d.bind({"shape", "columns", ""}) : d.bind({"shape", ""});
  d.settings.take("defaultHiddenActivation", "defaultHiddenActivity");
  d.settings.take("timeStep", "delayTime");
}

void draft_row_slice(Draft& d) {
  d.bind({"beginIndex", "rows", ""});
  d.settings.set("endIndex", {std::to_string(d.settings.integer("beginIndex") + d.settings.integer("rows"))});
}

void draft_reshape(Draft& d) {
  d.bind({"", "numRows"});
  d.type = "LegacyReshape";
}

void draft_window(Draft& d) {
  d.settings.take("strideShape", "stride", "1");
  d.settings.take("dimPadding", "autoPadding", "true");
  d.settings.take("dimPadLower", "lowerPad", "0");
  d.settings.take("dimPadUpper", "upperPad", "0");
  d.bind({"", d.type == "Pooling" ? "pool" : "", "kernelShape"});
  if (d.type == "Pooling") d.settings.set("pool", {lower_case(d.settings.text("pool"))});
}

void draft_convolution(Draft& d) {
  if (d.operands.size() > 3) {
    d.settings.otherwise("imageLayout", "HWC");
    return d.bind(
        {"", "", "kernelWidth", "kernelHeight", "outputChannels", "horizontalSubsample", "verticalSubsample"});
  }
  draft_window(d);
  d.settings.otherwise("mapCount", "0");
  d.settings.take("dimSharing", "sharing");
  d.settings.take("dimOutputShape", "outputShape");
}

void draft_planar_pooling(Draft& d) {
  d.settings.otherwise("imageLayout", "HWC");
  d.bind({"", "windowWidth", "windowHeight", "horizontalSubsample", "verticalSubsample"});
}

void draft_crop(Draft& d) {
  if (d.operands.size() == 4 && !d.arguments.is_node(*d.operands[2])) d.bind({"", "", "xOffset", "yOffset"});
}

void draft_transpose(Draft& d) {
  d.settings.set("axis1", {"1"});
  d.settings.set("axis2", {"2"});
}

const std::map<std::string_view, void (*)(Draft&)>& drafters() {
  static const std::map<std::string_view, void (*)(Draft&)> table{
      {"AveragePooling", draft_planar_pooling},
      {"Constant", draft_constant},
      {"Convolution", draft_convolution},
      {"Crop", draft_crop},
      {"ForwardBackward", [](Draft& d) { d.settings.otherwise("blankTokenId", "-1"); }},
      {"FutureValue", draft_delay},
      {"ImageInput", draft_input},
      {"ImageParameter", draft_parameter},
      {"InputValue", draft_input},
      {"LearnableParameter", draft_parameter},
      {"MaxPooling", draft_planar_pooling},
      {"MaxUnpooling", draft_window},
      {"PastValue", draft_delay},
      {"Pooling", draft_window},
      {"Reshape", draft_reshape},
      {"RowRepeat", [](Draft& d) { d.bind({"", "numRepeats"}); }},
      {"RowSlice", draft_row_slice},
      {"SparseImageInput", draft_input},
      {"SparseInputValue", draft_input},
      {"Transpose", draft_transpose}};
  return table;
}

const std::map<std::string_view, std::string_view>& short_names() {
  static const std::map<std::string_view, std::string_view> names{
      {"CBCEWithSM", "ClassBasedCrossEntropyWithSoftmax"},
      {"CEWithSM", "CrossEntropyWithSoftmax"},
      {"ColumnwiseCrossProduct", "KhatriRaoProduct"},
      {"Const", "Constant"},
      {"Convolve", "Convolution"},
      {"CosDist", "CosDistance"},
      {"CosWithNegSamples", "CosDistanceWithNegativeSamples"},
      {"Delay", "PastValue"},
      {"Image", "ImageInput"},
      {"Input", "InputValue"},
      {"L1Reg", "MatrixL1Reg"},
      {"L2Reg", "MatrixL2Reg"},
      {"Parameter", "LearnableParameter"},
      {"PerDimMVDeNorm", "PerDimMeanVarDeNormalization"},
      {"PerDimMVNorm", "PerDimMeanVarNormalization"},
      {"SE", "SquareError"},
      {"SEWithSM", "SequenceWithSoftmax"},
      {"SparseImage", "SparseImageInput"},
      {"SparseInput", "SparseInputValue"}};
  return names;
}

/// An unknown name is left for add_v1_node to refuse.
std::string type_called(const std::string& name) {
  static const Texts names = function_names();
  const auto found = std::ranges::find_if(names, [&](const std::string& known) { return same_name(known, name); });
  if (found == names.end()) return name;
  return short_names().contains(*found) ? std::string(short_names().at(*found)) : *found;
}

}  // namespace

Texts function_names() {
  Texts names = v1_types();
  for (const auto& [name, drafter] : drafters()) names.emplace_back(name);
  for (const auto& [name, type] : short_names()) names.emplace_back(name);
  return names;
}

double as_number(const std::string& text) {
  const std::optional<double> value = data::parse_number(text);
  if (!value) fail("expected a number, found {}", quote(text));
  return *value;
}

bool as_flag(const std::string& text) {
  const std::optional<bool> value = parse_flag(text);
  if (!value) fail("expected true or false, found {}", quote(text));
  return *value;
}

int call_function(NetworkBuilder& builder, const Origin& origin, const Term& call, const Arguments& arguments) {
  Draft draft{arguments, type_called(call.text), call.operands(), {call, arguments}};
  if (const auto drafter = drafters().find(draft.type); drafter != drafters().end()) drafter->second(draft);
  const int node = add_v1_node(builder, origin, draft.type, draft.settings, arguments.nodes(draft.operands));
  draft.settings.warn_of_unread_options();
  return node;
}

}  // namespace cntk::ndl
