#include "converter/inspect.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"
#include "converter/network_edits.h"
#include "converter/weight_names.h"
#include "formats/onnx/reader.h"
#include "formats/onnx/tensors.h"
#include "graph/rewrite.h"
#include "ops/conv_pool.h"
#include "ops/matmul.h"
#include "ops/scan.h"
#include "passes/passes.h"

namespace cntk::converter {
namespace {

using Json = nlohmann::ordered_json;

/// An ONNX graph's nodes and edges, which is all that looking at it takes.
Network outline_of(const ModelSource& source) {
  const onnx::GraphData& graph = source.onnx->graph();
  Network network;
  std::map<std::string, int, std::less<>> indices;
  const auto add = [&](std::string_view name, NetworkNode node) {
    node.uid = name;
    if (indices.emplace(name, network.nodes.size()).second) network.nodes.push_back(std::move(node));
  };
  for (const onnx::TensorData& tensor : graph.initializers()) {
    add(tensor.name(), {.operation = "Parameter",
                        .attributes = {{"value", onnx::read_tensor(tensor, source.side_files)},
                                       {"dtype", onnx::dtype_of(tensor.element_type())},
                                       {"learnable", 1}}});
  }
  for (const onnx::Declaration& input : graph.inputs()) add(input.name(), {"Input"});
  for (const onnx::NodeData& given : graph.nodes()) {
    NetworkNode node{std::string(given.operation())};
    for (const std::string& input : given.inputs()) {
      if (indices.contains(input)) node.inputs.push_back(indices.at(input));
    }
    for (int i = 0; i < given.outputs_size(); ++i) {
      node.attributes.set("output", i);
      if (!given.outputs(i).empty()) add(given.outputs(i), node);
    }
  }
  return network;
}

Network network_of(const ModelSource& source, const std::vector<std::string>& names) {
  Network whole = source.network ? *source.network : outline_of(source);
  std::vector<int> outputs;
  for (const std::string& name : names) outputs.push_back(find_node(whole, name));
  return outputs.empty() ? whole : cut(whole, outputs);
}

/// For one sample or frame. Empty if that depends on sizes that the model leaves open.
std::optional<int64_t> multiply_adds(const Graph& graph) {
  int64_t total = 0;
  for (const NodePtr& node : sorted_nodes(graph.outputs)) {
    Dim count = 0;
    if (node->is(op::scan)) {
      const std::optional<int64_t> step = multiply_adds(node->attributes().graph("body"));
      if (!step) return std::nullopt;
      count = *step;
    }
    if (node->is(op::matmul)) count = product(node->types()[0].shape) * node->input(0).dim(-1);
    if (node->is(op::conv)) {
      count = product(node->attributes().flag("transposed") ? node->input(0).shape() : node->types()[0].shape) *
              product(axes_of(node->input(1).shape(), 1));
    }
    std::vector<std::string> symbols;
    for (const Type& type : node->types()) {
      if (!type.shape.empty()) type.shape[0].collect_symbols(symbols);
    }
    for (const std::string& symbol : symbols) count = count.substitute(symbol, 1);
    if (!count.is_constant()) return std::nullopt;
    total += count.constant();
  }
  return total;
}

Json ports_of(const std::vector<Port>& ports) {
  Json all = Json::array();
  for (const Port& port : ports) {
    Json shape = Json::array();
    for (const Dim& dim : axes_of(port.type.shape, port.layout == Layout::tensor ? 0 : 1))
      shape.push_back(dim.is_constant() ? Json(dim.constant()) : Json());
    const Json axes = port.layout == Layout::sequence ? Json{"batch", "time"}
                      : port.layout == Layout::batch  ? Json::array({"batch"})
                                                      : Json::array();
    all.push_back({{"name", port.name},
                   {"uid", port.uid},
                   {"type", name_of(port.is_half ? DType::f16 : port.type.dtype)},
                   {"dynamic_axes", axes},
                   {"shape", shape},
                   {"sparse", port.sparse}});
  }
  return all;
}

Json facts_of(const ModelSource& source, const std::vector<std::string>& nodes) {
  Json facts{{"format", source.format}, {"version", source.version}};
  try {
    const ModelGraph model =
        source.onnx ? onnx::lower_or_declare(*source.onnx, source.side_files, {nodes}) : lower(source, {nodes});
    const std::optional<int64_t> cost = model.graph.outputs.empty() ? std::nullopt : multiply_adds(model.graph);
    facts.update({{"precision", name_of(model.precision)},
                  {"inputs", ports_of(model.inputs)},
                  {"outputs", ports_of(model.outputs)},
                  {"multiply_adds", cost ? Json(*cost) : Json()}});
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::unsupported) throw;
    facts["unsupported"] = error.what();
  }
  int64_t parameters = 0;
  std::map<std::string, int> operations;
  for (const NetworkNode& node : network_of(source, nodes).nodes) {
    if (node.attributes.flag("learnable")) parameters += node.attributes.tensor("value").size();
    if (node.operation != "Input" && node.operation != "Parameter" && node.operation != "NoOp" &&
        !node.attributes.flag("output"))
      ++operations[node.operation];
  }
  facts.update({{"parameters", parameters}, {"operations", operations}});
  return facts;
}

std::string port_line(std::string_view role, const Json& port) {
  std::vector<std::string> axes = port["dynamic_axes"];
  for (const Json& size : port["shape"]) axes.push_back(size.is_null() ? "any" : size.dump());
  const std::string name = port["name"];
  return cntk::format(
      "{:<12}{}{}: {} [{}]{}\n", role, name,
      name == port["uid"].get<std::string>() ? "" : cntk::format(" ({})", port["uid"].get<std::string>()),
      port["type"].get<std::string>(), join(axes), port["sparse"] ? ", sparse" : "");
}

std::string dot_text(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') escaped += '\\';
    escaped += letter == '&' ? "&amp;" : std::string(1, static_cast<unsigned char>(letter) < ' ' ? ' ' : letter);
  }
  return escaped;
}

}  // namespace

std::string describe(const ModelSource& source, const std::vector<std::string>& nodes, bool as_json) {
  const Json facts = facts_of(source, nodes);
  if (as_json) return facts.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
  std::string text = cntk::format("format      {}, {} {}\n", source.format,
                                  source.format == "ONNX" ? "opset" : "version", source.version);
  if (facts.contains("unsupported")) {
    text += cntk::format("unsupported {}\n", facts["unsupported"].get<std::string>());
  } else {
    for (const Json& port : facts["inputs"]) text += port_line("input", port);
    for (const Json& port : facts["outputs"]) text += port_line("output", port);
    text += cntk::format("cost        {}\n",
                         facts["multiply_adds"].is_null()
                             ? "depends on the sizes of the inputs"
                             : facts["multiply_adds"].dump() + " multiply-adds for each sample or frame");
  }
  std::vector<std::string> counts;
  for (const auto& entry : facts["operations"].items()) counts.push_back(entry.value().dump() + " " + entry.key());
  return text + cntk::format("parameters  {}\noperations  {}\n", facts["parameters"].dump(), join(counts));
}

std::vector<std::pair<std::string, Tensor>> weights_of(const ModelSource& source,
                                                       const std::vector<std::string>& nodes) {
  const Network network = network_of(source, nodes);
  std::vector<std::pair<std::string, Tensor>> arrays;
  for (const auto& [index, name] : weight_names(network)) {
    const NetworkNode& node = network.nodes[index];
    // NumPy has no bfloat16.
    const DType stored = node.attributes.dtype("dtype");
    const Tensor values = node.attributes.tensor("value").converted(stored == DType::bf16 ? DType::f32 : stored);
    arrays.emplace_back(name, values);
  }
  if (arrays.empty()) fail("the model has no weights");
  return arrays;
}

std::string to_dot(const ModelSource& source, const std::vector<std::string>& nodes) {
  const Network network = network_of(source, nodes);
  std::string text = "digraph model {\n  node [shape=box, fontname=sans];\n";
  for (size_t i = 0; i < network.nodes.size(); ++i) {
    const NetworkNode& node = network.nodes[i];
    const std::string kind = node.operation == "Parameter" ? to_string(node.attributes.tensor("value").extents())
                                                           : node.attributes.text_or("block", node.operation);
    const char* style = node.operation == "Input"       ? ", shape=ellipse"
                        : node.operation == "Parameter" ? ", style=filled"
                                                        : "";
    text += cntk::format("  n{} [label=\"{}\\n{}\"{}];\n", i, dot_text(node.shown_name()), dot_text(kind), style);
    for (const int input : node.inputs) text += cntk::format("  n{} -> n{};\n", input, i);
  }
  return text + "}\n";
}

}  // namespace cntk::converter
