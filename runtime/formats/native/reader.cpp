#include "formats/native/reader.h"

#include <algorithm>
#include <charconv>
#include <ranges>
#include <sstream>

#include "base/error.h"
#include "base/text.h"
#include "formats/onnx/reader.h"
#include "formats/onnx/tensors.h"

namespace cntk::native {
namespace {

using Entries = google::protobuf::RepeatedPtrField<onnx::Entry>;
using onnx::entry_of;

Attribute attribute_of(const onnx::AttributeData& given) {
  if (given.has_integer()) return given.integer();
  if (given.has_text()) return std::string(given.text());
  if (!given.has_tensor()) return Ints(given.integers().begin(), given.integers().end());
  const Tensor tensor = onnx::read_tensor(given.tensor());
  return tensor.extents().empty() ? Attribute(tensor.at(0)) : tensor;
}

class Reader {
 public:
  Network read(const onnx::Model& file, const SideFiles& side_files) {
    const onnx::GraphData& graph = file.graph();
    for (const onnx::Declaration& input : graph.inputs()) add_input(input);
    for (const onnx::TensorData& tensor : graph.initializers()) add_parameter(tensor, side_files);
    const size_t first = network_.nodes.size();
    for (const onnx::NodeData& node : graph.nodes()) {
      if (node.outputs_size() != 1) fail("the file is damaged: a node has {} outputs", node.outputs_size());
      add(node.outputs(0), node.metadata());
    }
    for (int i = 0; i < graph.nodes_size(); ++i) fill(network_.nodes[first + i], graph.nodes(i));
    for (const onnx::Declaration& output : graph.outputs()) network_.roots.push_back(index_of(output.name()));
    for (const char* tag : {"feature", "label", "criterion", "evaluation", "output"})
      network_.tags[tag] = listed(file.metadata(), tag);
    return std::move(network_);
  }

 private:
  NetworkNode& add(const std::string& uid, const Entries& metadata) {
    if (!indices_.emplace(uid, network_.nodes.size()).second)
      fail("the file is damaged: two nodes are called {}", quote(uid));
    return network_.nodes.emplace_back(NetworkNode{.uid = uid,
                                                   .name = std::string(entry_of(metadata, "name")),
                                                   .in_block = !entry_of(metadata, "in_block").empty()});
  }

  int index_of(std::string_view uid) const {
    const auto found = indices_.find(uid);
    if (found == indices_.end()) fail("the file is damaged: it refers to {}, but does not hold it", quote(uid));
    return found->second;
  }

  std::vector<int> listed(const Entries& metadata, std::string_view list) const {
    std::vector<int> nodes;
    for (const onnx::Entry& entry : metadata) {
      if (entry.key() == format("{}.{}", list, nodes.size())) nodes.push_back(index_of(entry.value()));
    }
    return nodes;
  }

  void add_input(const onnx::Declaration& input) {
    NetworkNode& node = add(input.name(), input.metadata());
    const std::string_view axes = entry_of(input.metadata(), "dynamic_axes");
    const size_t lead = axes == "2" ? 2 : axes == "1" ? 1 : 0;
    Ints shape;
    for (const auto& dim : input.type().tensor().shape().dims())
      shape.insert(shape.begin(), dim.has_size() ? dim.size() : -1);
    if (shape.size() < lead) fail("the file is damaged: the input {} has too few axes", quote(node.uid));
    shape.resize(shape.size() - lead);
    node.operation = "Input";
    node.attributes = {{"shape", shape},
                       {"dtype", onnx::dtype_of(input.type().tensor().element_type())},
                       {"batch", lead > 0},
                       {"sparse", !entry_of(input.metadata(), "sparse").empty()}};
    Shape named;
    for (const auto& dim : input.type().tensor().shape().dims() | std::views::drop(lead))
      named.push_back(dim.has_size() ? Dim(dim.size()) : dim.symbol().empty() ? Dim(-1) : Dim::symbol(dim.symbol()));
    if (!is_static(named) || product(named) == 0) node.attributes.set("named_sizes", named);
    for (const char* flag : {"placeholder", "needs_gradient"}) {
      if (!entry_of(input.metadata(), flag).empty()) node.attributes.set(flag, true);
    }
    if (const std::string_view headings = entry_of(input.metadata(), "headings"); !headings.empty())
      node.attributes.set("headings", std::string(headings));
    if (lead == 2) node.attributes.set("axis", std::string(entry_of(input.metadata(), "axis")));
  }

  void add_parameter(const onnx::TensorData& tensor, const SideFiles& side_files) {
    NetworkNode& node = add(tensor.name(), tensor.metadata());
    const std::string_view text = entry_of(tensor.metadata(), "rate");
    double rate = 0;
    std::from_chars(text.data(), text.data() + text.size(), rate);
    node.operation = "Parameter";
    node.attributes = {{"value", onnx::read_tensor(tensor, side_files)},
                       {"dtype", onnx::dtype_of(tensor.element_type())},
                       {"learnable", rate != 0},
                       {"rate", rate}};
  }

  void fill(NetworkNode& node, const onnx::NodeData& given) const {
    node.operation = given.operation();
    if (given.domain() != kDomain) {
      const auto* found =
          std::ranges::find(kStandardOperations, node.operation, [](const auto& names) { return names.second; });
      if (found == kStandardOperations.end())
        refuse("node {}: {} is not part of the native format", quote(node.uid), quote(node.operation));
      node.operation = found->first;
    }
    for (const std::string& input : given.inputs())
      node.inputs.push_back(index_of(input.empty() ? entry_of(given.metadata(), "source") : input));
    for (const onnx::AttributeData& attribute : given.attributes())
      node.attributes.set(attribute.name(), attribute_of(attribute));
    if (const std::string_view block = entry_of(given.metadata(), "block"); !block.empty())
      node.attributes.set("block", std::string(block));
    node.judged = listed(given.metadata(), "judged");
    if (const std::string_view hint = entry_of(given.metadata(), "shape"); !hint.empty()) {
      std::istringstream sizes{std::string(hint.substr(1))};
      sizes.imbue(std::locale::classic());
      node.shape_hint.emplace();
      for (int64_t size = 0; sizes >> size; sizes.ignore()) node.shape_hint->push_back(size);
    }
  }

  Network network_;
  std::map<std::string, int, std::less<>> indices_;
};

}  // namespace

Network read(const onnx::Model& file, const SideFiles& side_files) {
  const int64_t version = onnx::opset_of(file, kDomain);
  if (version < 1 || version > kVersion)
    refuse("the file has version {} of the native format, but this release reads up to version {}", version, kVersion);
  return Reader().read(file, side_files);
}

}  // namespace cntk::native
