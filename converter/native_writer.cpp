#include "converter/native_writer.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "converter/network_edits.h"
#include "formats/cntk/lowering.h"
#include "formats/cntk/translate_onnx.h"
#include "formats/native/reader.h"

namespace cntk::converter {
namespace {

class NativeWriter {
 public:
  explicit NativeWriter(const Network& network) : network_(network), written_(network.nodes.size()) {
    // The first version in which nodes and tensors have metadata.
    constexpr int64_t kFormatWithMetadata = 10;
    model_.set_ir_version(kFormatWithMetadata);
    onnx::Model::Opset& own = *model_.add_opsets();
    own.set_domain(std::string(native::kDomain));
    const auto needs_version_2 = [](const NetworkNode& node) {
      return is_onnx(node.operation) || (node.attributes.has("dtype") && !is_real(node.attributes.dtype("dtype")));
    };
    own.set_version(std::ranges::any_of(network.nodes, needs_version_2) ? 2 : 1);
  }

  onnx::Model write() {
    std::set<std::string_view> uids;
    for (int i = 0; i < std::ssize(network_.nodes); ++i) {
      const NetworkNode& node = network_.nodes[i];
      if (node.uid.empty() || !uids.insert(node.uid).second) fail("the uid {} is empty or not unique", quote(node.uid));
      if (node.operation == "Input") add_input(node);
      if (node.operation == "Parameter") add_parameter(node);
      written_[i] = node.operation == "Input" || node.operation == "Parameter";
    }
    std::vector<int> all(network_.nodes.size());
    std::iota(all.begin(), all.end(), 0);
    for (const int node : in_order(network_, all)) {
      if (!written_[node]) add_node(network_.nodes[node]);
      written_[node] = true;
    }
    for (const int root : network_.roots) {
      if (uids.erase(network_.nodes[root].uid) != 0)
        declare(*graph().add_outputs(), network_.nodes[root].uid, declared_type(network_.nodes[root]));
    }
    for (const auto& [tag, nodes] : network_.tags) add_list(*model_.mutable_metadata(), tag, nodes);
    return std::move(model_);
  }

 private:
  onnx::GraphData& graph() { return *model_.mutable_graph(); }

  static void add_identity(Entries& entries, const NetworkNode& node) {
    if (!node.name.empty()) add_entry(entries, "name", node.name);
    if (node.in_block) add_entry(entries, "in_block", "1");
  }

  void add_list(Entries& entries, std::string_view list, const std::vector<int>& nodes) const {
    for (size_t i = 0; i < nodes.size(); ++i)
      add_entry(entries, format("{}.{}", list, i), network_.nodes[nodes[i]].uid);
  }

  static Shape dynamic_axes(size_t count) { return axes_of({Dim::symbol("batch"), unnamed_size()}, 0, count); }

  void add_input(const NetworkNode& node) {
    const Attributes& attributes = node.attributes;
    const size_t axes = attributes.has("axis") ? 2 : attributes.flag("batch") ? 1 : 0;
    Type type{attributes.dtype("dtype"), dynamic_axes(axes)};
    const Ints& sizes = attributes.ints("shape");
    for (const int64_t size : sizes)
      type.shape.insert(type.shape.begin() + axes, size > 0 ? Dim(size) : unnamed_size());
    const Shape named = attributes.has("named_sizes") ? attributes.shape("named_sizes") : Shape{};
    for (size_t i = 0; i < std::min(named.size(), sizes.size()); ++i) {
      if (named[i] != -1) type.shape[axes + i] = named[i];
    }
    onnx::Declaration& input = *graph().add_inputs();
    declare(input, node.uid, type);
    Entries& entries = *input.mutable_metadata();
    add_identity(entries, node);
    add_entry(entries, "dynamic_axes", std::to_string(axes));
    if (axes == 2) add_entry(entries, "axis", attributes.text("axis"));
    if (attributes.flag("sparse")) add_entry(entries, "sparse", "1");
    for (const char* flag : {"placeholder", "needs_gradient"}) {
      if (attributes.flag(flag)) add_entry(entries, flag, "1");
    }
    if (attributes.has("headings")) add_entry(entries, "headings", attributes.text("headings"));
  }

  void add_parameter(const NetworkNode& node) {
    onnx::TensorData& tensor = *graph().add_initializers();
    set_tensor(tensor, node.uid, node.attributes.tensor("value").converted(node.attributes.dtype("dtype")));
    add_identity(*tensor.mutable_metadata(), node);
    add_entry(*tensor.mutable_metadata(), "rate",
              format("{}", node.attributes.real_or("rate", node.attributes.flag("learnable") ? 1 : 0)));
  }

  void add_node(const NetworkNode& node) {
    onnx::NodeData& added = *graph().add_nodes();
    Entries& entries = *added.mutable_metadata();
    added.add_outputs(node.uid);
    added.set_name(node.uid);
    add_identity(entries, node);
    for (const int input : node.inputs) {
      added.add_inputs(written_[input] ? network_.nodes[input].uid : "");
      if (!written_[input]) add_entry(entries, "source", network_.nodes[input].uid);
    }
    add_list(entries, "judged", node.judged);
    if (node.shape_hint) add_entry(entries, "shape", to_string(*node.shape_hint));

    for (const auto& [name, value] : node.attributes.entries()) {
      if (name == "block") {
        add_entry(entries, name, std::get<std::string>(value));
      } else if (name != "dtype" && name != "code" && (name != "output" || node.attributes.flag(name))) {
        add_attribute(added, name, value, true);
      }
    }
    const auto* standard =
        std::ranges::find(native::kStandardOperations, node.operation, [](const auto& names) { return names.first; });
    const bool is_standard =
        standard != native::kStandardOperations.end() && added.attributes().empty() && node.inputs.size() == 1;
    added.set_operation(std::string(is_standard ? standard->second : node.operation));
    if (!is_standard) added.set_domain(std::string(native::kDomain));
  }

  /// declare() names only plain symbols.
  static Dim unnamed_size() { return Dim::symbol("size") + 1; }

  /// ONNX wants a type for each output. Readers work it out for themselves.
  Type declared_type(const NetworkNode& root) const {
    try {
      const ModelGraph part = lower(network_, {{root.uid}});
      const Port& port = part.outputs[0];
      const size_t axes = port.layout == Layout::sequence ? 2 : port.layout == Layout::batch ? 1 : 0;
      Type type{port.is_half ? DType::f16 : port.type.dtype, dynamic_axes(axes)};
      for (const Dim& dim : axes_of(port.type.shape, std::min<size_t>(axes, 1)))
        type.shape.push_back(dim.is_constant() ? dim : unnamed_size());
      return type;
    } catch (const Error& error) {
      const auto is_open = [](const NetworkNode& node) { return node.attributes.flag("placeholder"); };
      if (error.kind() != Error::Kind::unsupported && std::ranges::none_of(network_.nodes, is_open)) throw;
      return {};
    }
  }

  const Network& network_;
  std::vector<bool> written_;
  onnx::Model model_ = new_model(17);
};

}  // namespace

onnx::Model to_native(const Network& network) { return NativeWriter(network).write(); }

}  // namespace cntk::converter
