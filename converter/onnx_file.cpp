#include "converter/onnx_file.h"

#include <algorithm>
#include <climits>
#include <cmath>

#include "base/error.h"
#include "formats/onnx/tensors.h"

namespace cntk::converter {

onnx::Model new_model(int64_t opset) {
  // The oldest version of the format that each opset may be used with.
  constexpr std::array<int64_t, 4> kOpsetsThatRaisedIt{19, 21, 23, 24};
  onnx::Model model;
  model.set_ir_version(8 + std::ranges::count_if(kOpsetsThatRaisedIt, [&](int64_t first) { return opset >= first; }) +
                       (opset >= 25 ? 1 : 0));
  model.set_producer("cntk-convert");
  model.add_opsets()->set_version(opset);
  model.mutable_graph()->set_name("model");
  return model;
}

void add_entry(Entries& entries, std::string_view key, std::string_view value) {
  onnx::Entry& entry = *entries.Add();
  entry.set_key(std::string(key));
  entry.set_value(std::string(value));
}

void set_tensor(onnx::TensorData& target, std::string_view name, const Tensor& tensor) {
  target.set_name(std::string(name));
  target.mutable_extents()->Assign(tensor.extents().begin(), tensor.extents().end());
  target.set_element_type(onnx::element_type_of(tensor.dtype()));
  target.set_raw(std::string(tensor.data<char>(), tensor.bytes()));
}

void declare(onnx::Declaration& target, std::string_view name, const Type& type) {
  target.set_name(std::string(name));
  onnx::Declaration::TensorType& tensor = *target.mutable_type()->mutable_tensor();
  tensor.set_element_type(onnx::element_type_of(type.dtype));
  onnx::Declaration::Shape& shape = *tensor.mutable_shape();
  for (const Dim& dim : type.shape) {
    onnx::Declaration::Dim& added = *shape.add_dims();
    if (dim.is_constant()) added.set_size(dim.constant());
    if (dim.is_symbol()) added.set_symbol(dim.to_string());
  }
}

void add_attribute(onnx::NodeData& node, std::string_view name, const Attribute& value, bool exact) {
  enum Kind : uint8_t { kReal = 1, kInteger, kText, kTensor, kIntegers = 7, kTexts };
  onnx::AttributeData& added = *node.add_attributes();
  added.set_name(std::string(name));
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    added.set_kind(kInteger);
    added.set_integer(*integer);
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    added.set_kind(name == "activations" ? kTexts : kText);
    name == "activations" ? added.add_texts(*text) : added.set_text(*text);
  } else if (const auto* integers = std::get_if<Ints>(&value)) {
    added.set_kind(kIntegers);
    added.mutable_integers()->Assign(integers->begin(), integers->end());
  } else if (const auto* real = std::get_if<double>(&value); real != nullptr && !exact) {
    added.set_kind(kReal);
    added.set_real(static_cast<float>(*real));
  } else {
    added.set_kind(kTensor);
    set_tensor(*added.mutable_tensor(), "",
               real != nullptr ? Tensor::filled(DType::f64, {}, *real) : std::get<Tensor>(value));
  }
}

void store(onnx::Model& model, Artifact& artifact, size_t limit) {
  constexpr size_t kSmallestMoved = 1024;
  constexpr int64_t kPage = 4096;
  const bool is_too_large = model.ByteSizeLong() > limit;
  for (onnx::TensorData& tensor : *model.mutable_graph()->mutable_initializers()) {
    if (!is_too_large || tensor.raw().size() < kSmallestMoved) continue;
    artifact.data.resize(round_up(std::ssize(artifact.data), kPage));
    tensor.set_location(1);
    add_entry(*tensor.mutable_external(), "location", artifact.data_name);
    add_entry(*tensor.mutable_external(), "offset", std::to_string(artifact.data.size()));
    add_entry(*tensor.mutable_external(), "length", std::to_string(tensor.raw().size()));
    artifact.data += *std::unique_ptr<std::string>(tensor.release_raw());
  }
  if (!artifact.data.empty())
    artifact.notes.push_back(format("the weights are in {}, which must stay beside the model", artifact.data_name));
  if (model.ByteSizeLong() > INT_MAX || !model.SerializeToString(&artifact.model))
    refuse("the graph is over 2 GB even without its weights");
}

bool fits_in_half(const Tensor& tensor) {
  constexpr double kLargest = 65504;
  return std::ranges::all_of(tensor.to_doubles(),
                             [](double value) { return !std::isfinite(value) || std::abs(value) <= kLargest; });
}

}  // namespace cntk::converter
