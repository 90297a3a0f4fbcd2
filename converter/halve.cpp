#include "converter/halve.h"

#include <algorithm>

#include "base/error.h"
#include "formats/onnx/tensors.h"

namespace cntk::converter {
namespace {

class Halver {
 public:
  Halver(const onnx::Model& model, bool shows_rounding) : editor_(model), shows_rounding_(shows_rounding) {}

  onnx::Model run(const NameSet& layers) {
    return editor_.run([&](onnx::NodeData node, const Constants& constants) {
      const bool is_chosen = weights_of(node, constants) != nullptr && layers.contains(key_of(node));
      is_chosen ? halve(std::move(node), constants) : void(editor_.add(std::move(node)));
    });
  }

 private:
  std::string cast(const std::string& name, DType type) {
    std::string result = editor_.unique_name(name + (type == DType::f16 ? "/fp16" : "/fp32"));
    editor_.add_cast(name, type, result);
    return result;
  }

  std::string in_half(const std::string& name, const Constants& constants) {
    if (const onnx::TensorData* weights = constants.find(name)) {
      std::string& half = halves_[weights];
      if (half.empty()) half = editor_.add_constant(name + "/fp16", onnx::read_tensor(*weights).converted(DType::f16));
      return half;
    }
    return editor_.once(name, [&] {
      return Names{cast(shows_rounding_ ? cast(cast(name, DType::f16), DType::f32) : name, DType::f16)};
    })[0];
  }

  void halve(onnx::NodeData node, const Constants& constants) {
    for (int i = 0; i < node.inputs_size(); ++i) {
      if (is_real_operand(node, i)) node.set_inputs(i, in_half(node.inputs(i), constants));
    }
    std::vector<std::pair<std::string, std::string>> results;
    for (std::string& name : *node.mutable_outputs()) {
      if (!name.empty()) name = results.emplace_back(name, editor_.unique_name(name + "/half")).second;
    }
    editor_.add(std::move(node));
    for (const auto& [name, half] : results)
      editor_.add_cast(shows_rounding_ ? cast(cast(half, DType::f32), DType::f16) : half, DType::f32, name);
  }

  GraphEditor editor_;
  bool shows_rounding_;
  std::map<const onnx::TensorData*, std::string> halves_;
};

class Widener {
 public:
  explicit Widener(std::span<const DType> types) : types_(types) {}

  void change(onnx::GraphData& graph) const {
    for (auto* list : {graph.mutable_inputs(), graph.mutable_outputs(), graph.mutable_inner_values()}) change(*list);
    change(*graph.mutable_initializers());
    change(*graph.mutable_sparse_initializers());
    change(*graph.mutable_nodes());
  }

  void change(onnx::FunctionData& function) const {
    change(*function.mutable_inner_values());
    change(*function.mutable_defaults());
    change(*function.mutable_nodes());
  }

  template <class T>
  void change(google::protobuf::RepeatedPtrField<T>& all) const {
    for (T& each : all) change(each);
  }

 private:
  bool is_changed(int64_t element_type) const {
    return std::ranges::count(types_, element_type, onnx::element_type_of) != 0;
  }

  void change(onnx::TensorData& tensor) const {
    if (!is_changed(tensor.element_type())) return;
    onnx::TensorData single;
    set_tensor(single, tensor.name(), onnx::read_tensor(tensor).converted(DType::f32));
    tensor = std::move(single);
  }

  void change(onnx::SparseData& tensor) const { change(*tensor.mutable_values()); }

  void change(onnx::Declaration& declared) const {
    if (declared.has_type()) change(*declared.mutable_type());
  }

  void change(onnx::Declaration::Type& type) const {
    if (is_changed(type.tensor().element_type())) type.mutable_tensor()->set_element_type(kSingle);
    if (type.has_sequence()) change(*type.mutable_sequence()->mutable_element());
    if (type.has_maybe()) change(*type.mutable_maybe()->mutable_element());
  }

  void change(onnx::AttributeData& attribute) const {
    if (attribute.has_tensor()) change(*attribute.mutable_tensor());
    if (attribute.has_sparse()) change(*attribute.mutable_sparse());
    if (attribute.has_graph()) change(*attribute.mutable_graph());
    if (attribute.has_type()) change(*attribute.mutable_type());
    const std::string& name = attribute.name();
    const bool names_type = name == "to" || name == "output_datatype" || name.ends_with("dtype");
    if (names_type && is_changed(attribute.integer())) attribute.set_integer(kSingle);
  }

  void change(onnx::NodeData& node) const {
    if (node.operation() == "BitCast" && is_changed(integer_of(node, "to", 0)))
      refuse("a BitCast to {} has no form in float32", name_of(onnx::dtype_of(integer_of(node, "to", 0))));
    change(*node.mutable_attributes());
  }

  static constexpr int32_t kSingle = 1;
  std::span<const DType> types_;
};

}  // namespace

bool fits_in_half(const onnx::NodeData& layer, const Constants& constants) {
  return std::ranges::all_of(layer.inputs(), [&](const std::string& name) {
    const onnx::TensorData* weights = constants.find(name);
    return weights == nullptr || fits_in_half(onnx::read_tensor(*weights));
  });
}

onnx::Model halved(const onnx::Model& model, const NameSet& layers, bool shows_rounding) {
  return Halver(model, shows_rounding).run(layers);
}

void make_float32(onnx::Model& model, std::span<const DType> types) {
  const Widener widener(types);
  widener.change(*model.mutable_graph());
  widener.change(*model.mutable_functions());
}

}  // namespace cntk::converter
