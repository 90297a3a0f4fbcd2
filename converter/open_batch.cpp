#include "converter/open_batch.h"

#include <algorithm>

#include "base/error.h"
#include "converter/onnx_copy.h"
#include "formats/onnx/needed_nodes.h"
#include "formats/onnx/reader.h"
#include "formats/onnx/tensors.h"

namespace cntk::converter {
namespace {

using Size = onnx::Declaration::Dim;

bool is_fixed(const Size& size) { return size.has_size() && size.size() >= 0; }

std::vector<Size*> first_sizes(onnx::GraphData& graph) {
  const std::vector<const onnx::Declaration*> fed = fed_inputs(graph);
  std::vector<Size*> sizes;
  for (onnx::Declaration& input : *graph.mutable_inputs()) {
    if (std::ranges::count(fed, &input) == 0) continue;
    const bool has_axes = input.type().tensor().shape().dims_size() > 0;
    sizes.push_back(has_axes ? input.mutable_type()->mutable_tensor()->mutable_shape()->mutable_dims(0) : nullptr);
  }
  return sizes;
}

void rename_size(onnx::GraphData& graph, const std::string& from, std::string_view to) {
  for (onnx::Declaration& input : *graph.mutable_inputs()) {
    if (input.type().tensor().shape().dims_size() == 0) continue;
    for (Size& size : *input.mutable_type()->mutable_tensor()->mutable_shape()->mutable_dims()) {
      if (size.symbol() == from) size.set_symbol(std::string(to));
    }
  }
}

void make_batch(Size& size) {
  size.clear_size();
  size.set_symbol(std::string(kBatch));
}

/// A Reshape of the data to so many rows comes to keep the rows that it has.
void keep_rows_in_reshapes(onnx::GraphData& graph, int64_t rows, const SideFiles& side_files) {
  const Names from_data = computed_from_data(graph);
  std::map<std::string, const onnx::TensorData*> constants;
  for (const onnx::TensorData& tensor : graph.initializers()) constants[tensor.name()] = &tensor;
  for (onnx::NodeData& node : *graph.mutable_nodes()) {
    if (const onnx::TensorData* tensor = constant_in(node)) constants[node.outputs(0)] = tensor;
    if (node.operation() != "Reshape" || node.inputs_size() != 2 || !from_data.contains(node.inputs(0)) ||
        !constants.contains(node.inputs(1)))
      continue;
    Ints shape = onnx::read_tensor(*constants.at(node.inputs(1)), side_files).to_ints();
    if (shape.empty() || shape[0] != rows) continue;
    shape[0] = 0;
    node.set_inputs(1, node.outputs(0) + "/shape with any batch");
    node.clear_attributes();
    set_tensor(*graph.add_initializers(), node.inputs(1), Tensor::of(shape));
  }
}

std::vector<std::string> needed_data(const onnx::GraphData& graph) {
  std::vector<std::string> outputs;
  for (const onnx::Declaration& output : graph.outputs()) outputs.emplace_back(output.name());
  std::vector<std::string> names;
  std::ranges::set_intersection(onnx::NeededNodes(graph.nodes(), outputs).names, computed_from_data(graph),
                                std::back_inserter(names));
  return names;
}

/// Whether `edited` treats samples apart, and for so many of them has the shapes of the source throughout.
bool generalises(const onnx::Model& edited, const ModelSource& source, int64_t rows) {
  const Request request{needed_data(edited.graph())};
  const std::vector<Port> before = lower(source, request).outputs;
  const ModelGraph after = onnx::lower(edited, source.side_files, request);
  return after.batching == Batching::any && std::ranges::equal(before, after.outputs, [&](const Port& a, Port b) {
           b.type.shape[0] = rows;
           return a.type == b.type;
         });
}

/// Whether `edited` treats samples apart, and puts those of all its inputs together.
bool pairs_samples(const onnx::Model& edited, const ModelSource& source) {
  const onnx::GraphData& graph = edited.graph();
  const auto needs_all = [&](const onnx::Declaration& output) {
    const onnx::NeededNodes needed(graph.nodes(), {output.name()});
    return std::ranges::all_of(fed_inputs(graph), [&](auto* input) { return needed.names.contains(input->name()); });
  };
  return std::ranges::any_of(graph.outputs(), needs_all) &&
         onnx::lower(edited, source.side_files, {}).batching == Batching::any;
}

std::optional<onnx::Model> with_one_batch(onnx::Model model, const ModelSource& source) {
  const std::vector<Size*> sizes = first_sizes(*model.mutable_graph());
  if (sizes.empty() || std::ranges::count(sizes, nullptr) != 0) return std::nullopt;
  const auto rows_of = [](const Size* size) { return is_fixed(*size) ? size->size() : -1; };
  const int64_t rows = rows_of(sizes[0]);
  if (rows == 0 || std::ranges::count(sizes, rows, rows_of) != std::ssize(sizes)) return std::nullopt;
  for (Size* size : sizes) make_batch(*size);
  try {
    if (rows > 0) keep_rows_in_reshapes(*model.mutable_graph(), rows, source.side_files);
    if (rows > 0 ? generalises(model, source, rows) : pairs_samples(model, source)) return model;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): then it holds only for the file's own sizes
  }
  return std::nullopt;
}

}  // namespace

std::vector<const onnx::Declaration*> fed_inputs(const onnx::GraphData& graph) {
  Names stored;
  for (const onnx::TensorData& tensor : graph.initializers()) stored.insert(tensor.name());
  std::vector<const onnx::Declaration*> fed;
  for (const onnx::Declaration& input : graph.inputs()) {
    if (!stored.contains(input.name())) fed.push_back(&input);
  }
  return fed;
}

Names computed_from_data(const onnx::GraphData& graph) {
  Names names;
  for (const onnx::Declaration* input : fed_inputs(graph)) names.insert(input->name());
  return computed_from(graph, std::move(names));
}

Names computed_from(const onnx::GraphData& graph, Names sources) {
  Names names = std::move(sources);
  for (const onnx::NodeData& node : graph.nodes()) {
    const auto is_data = [&](const std::string& name) { return names.contains(name); };
    if (node.operation() != "Shape" && node.operation() != "Size" && std::ranges::any_of(operands_of(node), is_data))
      names.insert(node.outputs().begin(), node.outputs().end());
    names.erase("");
  }
  return names;
}

Batched open_batch(const ModelSource& source) {
  Batched batched{*source.onnx, true};
  try {
    batched.mixes_rows = lower(source, {}).batching != Batching::any;
  } catch (const Error& error) {
    // A node that can't be run matters only once it is needed.
    if (error.kind() != Error::Kind::unsupported) throw;
  }
  onnx::GraphData& graph = *batched.model.mutable_graph();
  rename_size(graph, std::string(kBatch), format("{}.size", kBatch));
  if (std::optional<onnx::Model> opened = batched.mixes_rows ? with_one_batch(batched.model, source) : std::nullopt)
    return {std::move(*opened), false};

  const std::vector<Size*> sizes = first_sizes(graph);
  const auto first = std::ranges::find_if(sizes, [](const Size* size) { return size != nullptr; });
  if (first == sizes.end() || is_fixed(**first)) return batched;
  if (names_a_size((*first)->symbol())) rename_size(graph, std::string((*first)->symbol()), kBatch);
  make_batch(**first);
  return batched;
}

}  // namespace cntk::converter
