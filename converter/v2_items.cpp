#include "converter/v2_items.h"

#include <algorithm>
#include <climits>
#include <map>
#include <set>

#include "formats/cntk/network.h"

namespace cntk::converter {
namespace {

using v2::Item;

/// The type of an attribute, or of its elements if it is a list. Any other is an int, a double or a text.
Item::Type type_of_attribute(std::string_view name) {
  static const std::map<Item::Type, std::set<std::string_view>> kNames{
      {Item::FLAG,
       {"OutputSparse", "SquashInputs", "allowDuplicates", "autoPadding", "bidirectional", "ceilOutDim",
        "disableRegularization", "includePad", "oneHotOutputSparse", "reductionKeepDimensions",
        "sequenceUnpackSuppressMaskOutput", "sequential", "sharing", "spatial", "transpose", "useCuDNNEngine"}},
      {Item::UNSIGNED_NUMBER,
       {"BlankTokenId", "TokensToIgnore", "groups", "hiddenSize", "maxTempMemSizeInSamples",
        "newSequenceAxisLengthScalingFactor", "numClass", "numItems", "numLayers", "numSamples", "offset", "outputRank",
        "paddingFoot", "paddingHead", "paddingMode", "poolingType", "rngOffset", "rngSeed"}},
      {Item::SINGLE, {"DeletionPenalty", "InsertionPenalty", "SubstitutionPenalty"}},
      {Item::SIZES,
       {"dilation", "kernelShape", "lowerPad", "newShape", "outputShape", "poolingWindowShape", "roiOutputShape",
        "strides", "unpoolingWindowShape", "upperPad"}},
      {Item::AXIS, {"axis", "axis1", "axis2", "axisVec", "beginAxis", "endAxis", "newDynamicAxes", "onehotAxis"}}};
  const auto found = std::ranges::find_if(kNames, [&](const auto& names) { return names.second.contains(name); });
  return found == kNames.end() ? Item::NONE : found->first;
}

Attributes defaults_of(std::string_view operation) {
  const Attributes window{{"autoPadding", Ints{0}}, {"lowerPad", Ints{0}}, {"upperPad", Ints{0}}, {"poolingType", 0}};
  const Attributes convolution{{"autoPadding", Ints{0}}, {"lowerPad", Ints{0}}, {"upperPad", Ints{0}},
                               {"sharing", Ints{1}},     {"transpose", 0},      {"maxTempMemSizeInSamples", 0}};
  const Attributes random{{"rngSeed", 0}, {"rngOffset", 0}};
  const std::map<std::string_view, Attributes> table{
      {"BatchNormalization",
       {{"spatial", 0}, {"normalizationTimeConstant", 0.0}, {"blendTimeConstant", 0.0}, {"useCuDNNEngine", 0}}},
      {"Convolution", convolution},
      {"ConvolutionSequenceShape", convolution},
      {"Dropout", random.with("dropoutRate", 0.0)},
      {"EyeLikeOp", {{"OutputSparse", 0}}},
      {"OneHot", {{"oneHotOutputSparse", 0}}},
      {"OptimizedRNNStack", {{"bidirectional", 0}}},
      {"Pooling", window},
      {"ROIPooling", {{"poolingType", 0}, {"spatialScale", 1.0 / 16}}},
      {"RandomDistribution", random},
      {"RandomSample", random},
      {"RandomSampleInclusionFrequency", random},
      {"Times", {{"outputRank", 1}, {"inferInputRankToMap", -1}}},
      {"ToSequence", {{"sequenceAxis", "toSequence_"}}},
      {"TransposeTimes", {{"outputRank", 1}}},
      {"Unpooling", window}};
  return table.contains(operation) ? table.at(operation) : Attributes{};
}

void set_dynamic_axis(v2::Axis& axis, std::string_view name, bool is_sequence) {
  axis.set_index(INT_MAX);
  axis.set_name(std::string(name));
  axis.set_ordered(is_sequence);
}

void set_axis(v2::Axis& axis, int64_t number) {
  if (number == special_axis::kSequence) return set_dynamic_axis(axis, "__operandSequenceAxis", true);
  if (number == special_axis::kBatch) return set_dynamic_axis(axis, "defaultBatchAxis", false);
  axis.set_index(number == special_axis::kAllStatic ? INT_MAX - 1
                 : number == special_axis::kEnd     ? INT_MAX - 3
                 : number == special_axis::kAll     ? INT_MAX - 4
                                                    : static_cast<int>(number));
}

void set_integer(Item& item, Item::Type type, int64_t number) {
  if (type != Item::FLAG && type != Item::AXIS && type != Item::UNSIGNED_NUMBER)
    type = std::in_range<int32_t>(number) ? Item::SIGNED_NUMBER : Item::UNSIGNED_NUMBER;
  item.set_type(type);
  if (type == Item::FLAG) item.set_flag(number != 0);
  if (type == Item::AXIS) set_axis(*item.mutable_axis(), number);
  if (type == Item::UNSIGNED_NUMBER) item.set_unsigned_number(number);
  if (type == Item::SIGNED_NUMBER) item.set_signed_number(static_cast<int32_t>(number));
}

void put_attribute(v2::Dictionary& dictionary, const std::string& name, const Attribute& value) {
  const Item::Type type = type_of_attribute(name);
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    set_integer(add_item(dictionary, name, type), type, *integer);
  } else if (const auto* real = std::get_if<double>(&value)) {
    type == Item::SINGLE ? add_item(dictionary, name, type).set_single(static_cast<float>(*real))
                         : add_item(dictionary, name, Item::REAL).set_real(*real);
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    // CNTK would take our text for its dictionary.
    put_text(dictionary, name == "customAttributes" ? "customAttributesJson" : name, *text);
  } else if (const auto* integers = std::get_if<Ints>(&value)) {
    if (type == Item::SIZES) return put_shape(dictionary, name, *integers);
    v2::List& list = put_list(dictionary, name);
    for (const int64_t number : *integers) set_integer(add_item(list, type), type, number);
  } else if (const auto* reals = std::get_if<Tensor>(&value)) {
    v2::List& list = put_list(dictionary, name);
    for (const double number : reals->to_doubles()) add_item(list, Item::REAL).set_real(number);
  }
}

Item& typed(Item& item, Item::Type type) {
  item.set_version(1);
  item.set_type(type);
  return item;
}

}  // namespace

Item& add_item(v2::Dictionary& dictionary, std::string_view key, Item::Type type) {
  dictionary.set_version(1);
  v2::Dictionary::Entry& entry = *dictionary.add_entries();
  entry.set_key(std::string(key));
  return typed(*entry.mutable_item(), type);
}

Item& add_item(v2::List& list, Item::Type type) { return typed(*list.add_items(), type); }

void put_flag(v2::Dictionary& dictionary, std::string_view key, bool flag) {
  add_item(dictionary, key, Item::FLAG).set_flag(flag);
}

void put_count(v2::Dictionary& dictionary, std::string_view key, uint64_t count) {
  add_item(dictionary, key, Item::UNSIGNED_NUMBER).set_unsigned_number(count);
}

void put_text(v2::Dictionary& dictionary, std::string_view key, std::string_view text) {
  add_item(dictionary, key, Item::TEXT).set_text(std::string(text));
}

void put_texts(v2::Dictionary& dictionary, std::string_view key, const std::vector<std::string>& texts) {
  v2::List& list = put_list(dictionary, key);
  for (const std::string& text : texts) add_item(list, Item::TEXT).set_text(std::string(text));
}

void put_shape(v2::Dictionary& dictionary, std::string_view key, const Ints& column_major) {
  add_item(dictionary, key, Item::SIZES)
      .mutable_sizes()
      ->mutable_sizes()
      ->Assign(column_major.begin(), column_major.end());
}

v2::Dictionary& put_dictionary(v2::Dictionary& dictionary, std::string_view key) {
  return *add_item(dictionary, key, Item::DICTIONARY).mutable_dictionary();
}

v2::List& put_list(v2::Dictionary& dictionary, std::string_view key) {
  return *add_item(dictionary, key, Item::LIST).mutable_list();
}

void put_array(v2::Dictionary& dictionary, std::string_view key, const Tensor& values, DType stored) {
  v2::Array& array = *add_item(dictionary, key, Item::ARRAY).mutable_array();
  array.set_element_type(type_code(stored));
  array.mutable_shape()->mutable_sizes()->Assign(values.extents().rbegin(), values.extents().rend());
  const Tensor elements = values.converted(computed_as(stored));
  (stored == DType::f64 ? array.mutable_doubles() : array.mutable_singles())
      ->set_packed(std::string(elements.data<char>(), elements.bytes()));
}

void add_dynamic_axis(v2::List& list, std::string_view name, bool is_sequence) {
  set_dynamic_axis(*add_item(list, Item::AXIS).mutable_axis(), name, is_sequence);
}

int type_code(DType dtype) { return dtype == DType::f32 ? 1 : dtype == DType::f64 ? 2 : dtype == DType::f16 ? 4 : 0; }

void put_attributes(v2::Dictionary& dictionary, std::string_view operation, const Attributes& attributes) {
  const std::set<std::string_view> ours{"alongSample", "channelsLast", "firstIsReference", "initial",
                                        "mapCount",    "output",       "runCount"};
  Attributes all = defaults_of(operation);
  for (const auto& [name, value] : attributes.entries()) {
    // We keep no names of new sequence axes. Without them, CNTK derives one from the operand, as it first did.
    const bool names_an_axis = name == "newDynamicAxes" && attributes.ints(name).size() > 1;
    if (!ours.contains(name) && !names_an_axis) all.set(name, value);
  }
  for (const auto& [name, value] : all.entries()) put_attribute(dictionary, name, value);
}

}  // namespace cntk::converter
