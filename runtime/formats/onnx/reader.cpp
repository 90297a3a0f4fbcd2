#include "formats/onnx/reader.h"

#include <algorithm>

#include "base/text.h"
#include "formats/onnx/needed_nodes.h"
#include "formats/onnx/scope.h"
#include "formats/onnx/tensor_lists.h"
#include "formats/onnx/tensors.h"
#include "ops/measuring.h"
#include "ops/reductions.h"

namespace cntk::onnx {
namespace {

/// Whether the first axis of every input counts samples that have nothing to do with each other.
bool rows_are_samples(const Graph& graph) {
  if (graph.inputs.empty() || graph.inputs[0].rank() == 0 || !graph.inputs[0].dim(0).is_symbol()) return false;
  const Dim batch = graph.inputs[0].dim(0);
  const auto mentions = [&](const Dim& dim) {
    std::vector<std::string> symbols;
    dim.collect_symbols(symbols);
    return std::ranges::count(symbols, batch.to_string()) != 0;
  };
  const auto has_rows = [&](const Value& value) {
    return value.rank() > 0 && value.dim(0) == batch && std::ranges::none_of(axes_of(value.shape(), 1), mentions);
  };
  const auto keeps_rows = [&](const NodePtr& node) {
    if (node->attributes().has("measured")) return false;
    if (node->is(op::size_of)) return !mentions(node->attributes().shape("size")[0]);
    if (node->is(op::pad_index)) return !mentions(node->types()[0].shape[0]);
    if (std::ranges::none_of(node->inputs(), has_rows)) return true;
    const bool along_rows = (node->attributes().integer_or("axis", -1) == 0 || node->input(0).rank() == 1) &&
                            !node->is(op::elementwise) && !node->is(op::reshape) && !node->is(op::check_index) &&
                            has_rows(node->input(0));
    return !along_rows && std::ranges::all_of(outputs_of(node), has_rows);
  };
  return std::ranges::all_of(graph.inputs, has_rows) && std::ranges::all_of(graph.outputs, has_rows) &&
         std::ranges::all_of(sorted_nodes(graph.outputs), keeps_rows);
}

/// An optional input is taken to be there.
const Declaration::TensorType& tensor_type_of(const Declaration& declared) {
  return declared.type().has_maybe() ? declared.type().maybe().element().tensor() : declared.type().tensor();
}

Shape declared_shape(const Declaration& declared) {
  if (!tensor_type_of(declared).has_shape()) refuse("it is not a tensor of a known rank, which is not supported");
  Shape shape;
  for (const Declaration::Dim& dim : tensor_type_of(declared).shape().dims()) {
    // Exporters write these names for any size that they don't know, so two of them need not be equal.
    const bool unnamed = dim.symbol().empty() || dim.symbol() == "?" || dim.symbol() == "None" || dim.symbol() == "-1";
    const bool fixed = dim.has_size() && dim.size() >= 0;
    shape.push_back(fixed ? Dim(dim.size())
                          : Dim::symbol(unnamed ? format("{}.{}", declared.name(), shape.size()) : dim.symbol()));
  }
  return shape;
}

void add_input(const Declaration& declared, Scope& scope, ModelGraph& model) {
  const std::string& name = declared.name();
  const int32_t element_type = tensor_type_of(declared).element_type();
  try {
    const Shape shape = declared_shape(declared);
    const Value value = input({scope.reading().working_type(element_type), shape});
    label_new_nodes({value}, name);
    scope.define(name, {value, narrow_type(element_type) != nullptr ? element_type : 0});
    model.inputs.push_back({name, name, Layout::tensor, value.type(), model.add_input(value)});
    model.inputs.back().is_half = element_type == element_type_of(DType::f16);
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::unsupported) throw;
    scope.reading().refusals.add(name, "an input", error.what());
    scope.define(name, {.value = scalar(DType::f32, 0), .is_guess = true});
  }
}

void add_output(const std::string& name, const Operand& result, const GraphData& graph, ModelGraph& model) {
  if (is_list(result.value)) refuse("the output {} is a sequence, which is not supported", quote(name));
  const Value value =
      result.is_unrounded ? rounded(result.value, *narrow_type(result.narrow_type), false) : result.value;
  label_new_nodes({value}, name);
  const auto declared = std::ranges::find(graph.outputs(), name, &Declaration::name);
  const int32_t element_type = declared == graph.outputs().end() ? 0 : tensor_type_of(*declared).element_type();
  model.outputs.push_back({name, name, Layout::tensor, value.type(), model.add_output(value)});
  model.outputs.back().is_half = (element_type != 0 ? element_type : result.narrow_type) == element_type_of(DType::f16);
}

}  // namespace

int64_t opset_of(const Model& file, std::string_view domain) {
  for (const Model::Opset& opset : file.opsets()) {
    if (domain.empty() ? is_standard(opset.domain()) : opset.domain() == domain) return opset.version();
  }
  return 0;
}

ModelGraph lower(const Model& file, const SideFiles& side_files, const Request& request) {
  if (file.opsets().empty() && file.ir_version() >= 3) fail("the file is truncated or damaged: it names no opset");
  if (const int64_t opset = opset_of(file, ""); opset > kNewestOpset)
    refuse("the file has opset {}, but this release reads up to opset {}", opset, kNewestOpset);
  const GraphData& graph = file.graph();
  std::vector<std::string> outputs = request.outputs;
  if (outputs.empty()) {
    for (const Declaration& output : graph.outputs()) outputs.emplace_back(output.name());
  }
  if (outputs.empty()) fail("the file is truncated or damaged: it has no outputs");

  Reading reading{file, side_files, request.narrow_doubles};
  Scope scope(reading);
  ModelGraph model;
  // An input that has an initializer is a constant.
  auto fed = NeededNodes(graph.nodes(), outputs).names;
  for (const TensorData& tensor : graph.initializers()) fed.erase(tensor.name());
  for (const Declaration& declared : graph.inputs()) {
    if (fed.erase(declared.name()) != 0) add_input(declared, scope, model);
  }
  const std::vector<Operand> results = scope.read(graph, outputs);
  reading.refusals.raise();
  for (size_t i = 0; i < outputs.size(); ++i) add_output(outputs[i], results[i], graph, model);
  const int measurements = keep_measurements(model.graph, scope.measuring());
  for (Port& port : model.outputs) port.position += measurements;

  model.precision = reading.precision;
  model.batching = rows_are_samples(model.graph) ? Batching::any : Batching::single;
  if (reading.call_counter) model.call_counter = model.add_input(reading.call_counter);
  for (auto* ports : {&model.inputs, &model.outputs}) {
    for (Port& port : *ports) port.layout = model.batching == Batching::any ? Layout::batch : Layout::tensor;
  }
  return model;
}

}  // namespace cntk::onnx
