#include "library/onnx_function.h"

#include <algorithm>

#include "base/error.h"
#include "builder/onnx_network.h"
#include "library/inference.h"
#include "library/networks.h"

namespace cntk::library {
namespace {

std::optional<Network> equivalent_network(const Source& source) {
  try {
    Network network = network_from_onnx(source);
    if (std::ranges::count(network.nodes, "Foreign", &NetworkNode::operation) != 0) return std::nullopt;
    // As in V1, its inputs could be sequences. ONNX's own are not.
    for (NetworkNode& node : network.nodes) {
      if (node.operation == "Input")
        node.attributes = {{"shape", node.attributes.ints("shape")}, {"dtype", DType::f32}, {"batch", 1}};
    }
    return network;
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::unsupported) throw;
    return std::nullopt;
  }
}

/// The symbols in the bodies of a graph's nodes and, if it is a body itself, in its own.
void collect_inner_symbols(const Graph& graph, bool is_body, std::vector<std::string>& symbols) {
  for (const NodePtr& node : sorted_nodes(graph.outputs)) {
    for (const auto& [name, value] : node->attributes().entries()) {
      if (const auto* body = std::get_if<std::shared_ptr<const Graph>>(&value))
        collect_inner_symbols(**body, true, symbols);
      if (const auto* shape = std::get_if<Shape>(&value); shape != nullptr && is_body) {
        for (const Dim& size : *shape) size.collect_symbols(symbols);
      }
    }
  }
}

/// The translation gives the inputs' sizes other names, but not inside bodies.
bool has_body_that_depends_on_sizes(const Graph& graph) {
  std::vector<std::string> inner;
  collect_inner_symbols(graph, false, inner);
  std::vector<std::string> outer;
  for (const Value& input : graph.inputs) product(input.shape()).collect_symbols(outer);
  return std::ranges::find_first_of(inner, outer) != inner.end();
}

VariablePtr input_for(const Port& port) {
  const bool has_rows = port.layout == Layout::batch;
  Ints shape;
  for (const Dim& size : axes_of(port.type.shape, has_rows ? 1 : 0))
    shape.push_back(size.is_constant() ? size.constant() : kFree);
  return make_input({shape, port.type.dtype == DType::f64 ? DType::f64 : DType::f32, DynamicAxes{has_rows}}, port.name);
}

}  // namespace

FunctionPtr function_from_onnx(const Source& source) {
  if (const std::optional<Network> network = equivalent_network(source)) return to_function(*network);
  const ModelGraph model = lower(source, {});
  if (model.inputs.empty() || model.call_counter >= 0 || model.graph.outputs.size() != model.outputs.size() ||
      has_body_that_depends_on_sizes(model.graph)) {
    refuse(
        "a function can't hold an ONNX model that has no inputs, random numbers, sizes that depend on values, or a "
        "loop or branch over free sizes; cntk.onnx_backend and cntk-eval run it");
  }
  VariableList inputs;
  for (const Port& port : model.inputs) inputs.push_back(input_for(port));
  const Attributes attributes{{"graph", std::make_shared<const Graph>(model.graph)},
                              {"takes_rows", model.batching == Batching::any}};
  auto function = std::make_shared<Function>("Foreign", inputs, attributes, "", new_uid("OnnxModel"));
  function->add_results(model.outputs.size());
  for (size_t i = 0; i < model.outputs.size(); ++i) function->results[i].name = model.outputs[i].name;
  infer_types({function}, true);
  return function;
}

}  // namespace cntk::library
