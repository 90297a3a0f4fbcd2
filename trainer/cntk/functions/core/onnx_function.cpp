#include "functions/onnx_function.h"

#include <algorithm>

#include "base/error.h"
#include "builder/onnx_network.h"
#include "formats/onnx/tensors.h"
#include "functions/networks.h"
#include "functions/shape_inference.h"

namespace cntk::functions {
namespace {

std::optional<Network> equivalent_network(const ModelSource& source) {
  try {
    Network network = network_from_onnx(source);
    // It leaves out the outputs that depend on no input.
    if (std::ranges::count(network.nodes, "Foreign", &NetworkNode::operation) != 0 ||
        std::ssize(network.roots) != source.onnx->graph().outputs_size())
      return std::nullopt;
    // As in V1, its inputs could be sequences. ONNX's own are not.
    for (NetworkNode& node : network.nodes) {
      if (node.operation == "Input")
        node.attributes = {
            {"shape", node.attributes.ints("shape")}, {"dtype", node.attributes.dtype("dtype")}, {"batch", 1}};
    }
    return network;
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::unsupported) throw;
    return std::nullopt;
  }
}

VariablePtr input_for(const Port& port, DType precision) {
  const bool has_rows = port.layout == Layout::batch;
  Ints shape;
  for (const Dim& size : axes_of(port.type.shape, has_rows ? 1 : 0))
    shape.push_back(size.is_constant() && size != 0 ? size.constant() : kFree);
  const bool is_wide = (is_real(port.type.dtype) ? port.type.dtype : precision) == DType::f64;
  return make_input({shape, is_wide ? DType::f64 : DType::f32, DynamicAxes{has_rows}}, port.name);
}

}  // namespace

FunctionPtr function_from_onnx(const ModelSource& source) {
  if (const std::optional<Network> network = equivalent_network(source)) return to_function(*network);
  const ModelGraph model = lower(source, {});
  VariableList inputs;
  for (const Port& port : model.inputs) inputs.push_back(input_for(port, model.precision));
  Attributes attributes{{"graph", std::make_shared<const Graph>(model.graph)},
                        {"takes_rows", model.batching == Batching::any},
                        {"measurements", std::ssize(model.graph.outputs) - std::ssize(model.outputs)},
                        {"draws", model.call_counter >= 0}};
  // No operand tells the type of its results. This is CNTK's number for it.
  if (inputs.empty()) attributes.set("newDataType", model.precision == DType::f64 ? 2 : 1);
  auto function = std::make_shared<Function>("Foreign", inputs, attributes, "", new_uid("OnnxModel"));
  function->add_results(model.outputs.size());
  for (size_t i = 0; i < model.outputs.size(); ++i) function->results[i].name = model.outputs[i].name;
  infer_types({function}, true);
  return function;
}

}  // namespace cntk::functions
