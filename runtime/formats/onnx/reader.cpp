#include "formats/onnx/reader.h"

#include <algorithm>

#include "base/text.h"
#include "formats/onnx/needed_nodes.h"
#include "formats/onnx/scope.h"
#include "formats/onnx/tensor_lists.h"
#include "formats/onnx/tensors.h"
#include "graph/open_size.h"
#include "ops/assumption.h"
#include "ops/indexing.h"
#include "ops/measuring.h"
#include "ops/reductions.h"

namespace cntk::onnx {
namespace {

/// Whether the first axis of every input counts samples that have nothing to do with each other.
bool rows_are_samples(Graph graph) {
  if (graph.inputs.empty() || graph.inputs[0].rank() == 0 || !graph.inputs[0].dim(0).is_symbol()) return false;
  const Dim batch = graph.inputs[0].dim(0);
  const auto mentions = [&](const Dim& dim) {
    std::vector<std::string> symbols;
    dim.collect_symbols(symbols);
    return std::ranges::count(symbols, batch.to_string()) != 0;
  };
  std::erase_if(graph.outputs,
                [&](const Value& x) { return x.is(op::assume) && !mentions(Assumption::of(*x.node).size); });
  const auto has_rows = [&](const Value& value) {
    return value.rank() > 0 && value.dim(0) == batch && std::ranges::none_of(axes_of(value.shape(), 1), mentions);
  };
  const auto keeps_rows = [&](const NodePtr& node) {
    if (node->attributes().has("measured")) return false;
    if (node->is(op::size_of)) return !mentions(node->attributes().shape("size")[0]);
    if (node->is(op::check_index) && mentions(node->attributes().shape("extent")[0])) return false;
    if (node->is(op::pad_index)) return !mentions(node->types()[0].shape[0]);
    if (std::ranges::none_of(node->inputs(), has_rows)) return true;
    const bool along_rows =
        (node->attributes().integer_or("axis", -1) == 0 || node->input(0).rank() == 1 || node->is(op::scatter)) &&
        !node->is(op::elementwise) && !node->is(op::reshape) && !node->is(op::check_index) && has_rows(node->input(0));
    return !along_rows && std::ranges::all_of(outputs_of(node), has_rows);
  };
  return std::ranges::all_of(graph.inputs, has_rows) && std::ranges::all_of(graph.outputs, has_rows) &&
         std::ranges::all_of(sorted_nodes(graph.outputs), keeps_rows);
}

/// An optional input is taken to be there.
const Declaration::TensorType& tensor_type_of(const Declaration& declared) {
  return declared.type().has_maybe() ? declared.type().maybe().element().tensor() : declared.type().tensor();
}

/// `size_of(name, axis)` gives each open size.
template <class SizeOf>
Shape declared_shape(const Declaration& declared, size_t rank, const SizeOf& size_of) {
  const auto& dims = tensor_type_of(declared).shape().dims();
  Shape shape;
  for (int axis = 0; std::cmp_less(axis, rank); ++axis) {
    const Declaration::Dim& dim = axis < dims.size() ? dims[axis] : Declaration::Dim::default_instance();
    // Exporters write these names for any size that they don't know, so two of them need not be equal.
    const bool unnamed = dim.symbol().empty() || dim.symbol() == "?" || dim.symbol() == "None" || dim.symbol() == "-1";
    const bool fixed = dim.has_size() && dim.size() >= (dim.symbol().empty() ? 0 : 1);
    shape.push_back(fixed ? Dim(dim.size())
                          : size_of(unnamed ? format("{}.{}", declared.name(), axis) : dim.symbol(), axis));
  }
  return shape;
}

Port declared_port(const Declaration& declared, const Request& request) {
  const Declaration::TensorType& type = tensor_type_of(declared);
  const DType stored = type.element_type() == 0 ? DType::f32 : dtype_of(type.element_type());
  const auto symbol = [](const std::string& name, int) { return Dim::symbol(name); };
  return {.name = declared.name(),
          .uid = declared.name(),
          .type = {stored == DType::f64 && request.narrow_doubles ? DType::f32 : computed_as(stored),
                   type.has_shape() ? declared_shape(declared, type.shape().dims_size(), symbol) : any_shape()},
          .is_half = stored == DType::f16};
}

Shape input_shape(const Declaration& declared, Reading& reading) {
  const Declaration::TensorType& type = tensor_type_of(declared);
  if (type.element_type() == 0) refuse("it is not a tensor, which is not supported");
  const CallSizes* call = reading.trial.call;
  const Extents* given = call != nullptr ? &call->inputs.at(declared.name()) : nullptr;
  if (!type.has_shape() && given == nullptr) {
    reading.trial.needs_a_call = true;
    refuse("its rank is not declared");
  }
  return declared_shape(
      declared, given != nullptr ? given->size() : type.shape().dims_size(), [&](const std::string& name, int axis) {
        return reading.assumptions.input_size(name, given != nullptr ? std::optional((*given)[axis]) : std::nullopt);
      });
}

void add_input(const Declaration& declared, Scope& scope, ModelGraph& model) {
  const std::string& name = declared.name();
  const int32_t element_type = tensor_type_of(declared).element_type();
  try {
    const Shape shape = input_shape(declared, scope.reading());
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

std::vector<std::string> outputs_of(const GraphData& graph, const Request& request) {
  std::vector<std::string> outputs = request.outputs;
  if (outputs.empty()) {
    for (const Declaration& output : graph.outputs()) outputs.emplace_back(output.name());
  }
  if (outputs.empty()) fail("the file is truncated or damaged: it has no outputs");
  return outputs;
}

/// The inputs that the outputs need: those that must be fed, and those that have a default.
struct NeededInputs {
  NeededInputs(const Model& file, const Request& request) {
    const GraphData& graph = file.graph();
    auto needed = NeededNodes(graph.nodes(), outputs_of(graph, request)).names;
    std::set<std::string_view> initialized;
    for (const TensorData& tensor : graph.initializers()) initialized.insert(tensor.name());
    for (const SparseData& tensor : graph.sparse_initializers()) initialized.insert(tensor.values().name());
    for (const Declaration& declared : graph.inputs()) {
      if (needed.erase(declared.name()) == 0) continue;
      if (!initialized.contains(declared.name())) {
        required.push_back(&declared);
      } else if (file.ir_version() >= 4) {  // Until then, every constant had to be listed among the inputs.
        optional.push_back(&declared);
      }
    }
  }

  std::vector<const Declaration*> required, optional;
};

ModelGraph translate(Reading& reading, const Request& request) {
  const GraphData& graph = reading.file.graph();
  const std::vector<std::string> outputs = outputs_of(graph, request);
  Scope scope(reading);
  ModelGraph model;
  const NeededInputs inputs(reading.file, request);
  for (const Declaration* declared : inputs.required) add_input(*declared, scope, model);
  for (const Declaration* declared : inputs.optional) {
    if (reading.trial.call != nullptr && reading.trial.call->inputs.contains(declared->name()))
      add_input(*declared, scope, model);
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

/// A translation that fails is made again with the sizes that it wanted, or with other guesses.
ModelGraph translate(const Model& file, const SideFiles& side_files, const Request& request, Assumptions::Trial trial) {
  constexpr int kMostAttempts = 16;
  if (file.opsets().empty() && file.ir_version() >= 3) fail("the file is truncated or damaged: it names no opset");
  if (const int64_t opset = opset_of(file, ""); opset > kNewestOpset)
    refuse("the file has opset {}, but this release reads up to opset {}", opset, kNewestOpset);
  Error reason(Error::Kind::invalid, "");  // of the likeliest guesses
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    Reading reading{file, side_files, request.narrow_doubles, trial};
    try {
      return translate(reading, request);
    } catch (const Error& error) {
      if (reading.lacks_an_operator) throw;
      if (std::ranges::count(trial.guesses, 0, &Assumptions::Trial::Guess::option) == std::ssize(trial.guesses))
        reason = error;
      if (!trial.revise()) break;
    }
  }
  if (trial.needs_a_call && trial.call == nullptr)
    throw OpenSize({}, format("{}; so the model can be compiled only for a call's sizes", reason.what()));
  throw Error(reason);
}

}  // namespace

int64_t opset_of(const Model& file, std::string_view domain) {
  for (const Model::Opset& opset : file.opsets()) {
    if (domain.empty() ? is_standard(opset.domain()) : opset.domain() == domain) return opset.version();
  }
  return 0;
}

ModelGraph lower(const Model& file, const SideFiles& side_files, const Request& request, const CallSizes* call) {
  return translate(file, side_files, request, {.call = call});
}

ModelGraph lower_for_export(const Model& file, const SideFiles& side_files, const Request& request) {
  return translate(file, side_files, request, {.avoids_guards = true});
}

ModelGraph lower_or_declare(const Model& file, const SideFiles& side_files, const Request& request) {
  try {
    return lower(file, side_files, request);
  } catch (const OpenSize&) {  // NOLINT(bugprone-empty-catch): the rest is for this case
  }
  ModelGraph model{.batching = Batching::single};
  for (const Declaration* declared : NeededInputs(file, request).required)
    model.inputs.push_back(declared_port(*declared, request));
  for (const std::string& name : outputs_of(file.graph(), request)) {
    const auto declared = std::ranges::find(file.graph().outputs(), name, &Declaration::name);
    model.outputs.push_back(declared != file.graph().outputs().end()
                                ? declared_port(*declared, request)
                                : Port{.name = name, .uid = name, .type = {DType::f32, any_shape()}});
  }
  if (std::ranges::any_of(model.inputs, &Port::is_half)) model.precision = DType::f16;
  return model;
}

std::vector<Port> optional_inputs(const Model& file, const Request& request) {
  std::vector<Port> ports;
  for (const Declaration* declared : NeededInputs(file, request).optional)
    ports.push_back(declared_port(*declared, request));
  return ports;
}

}  // namespace cntk::onnx
