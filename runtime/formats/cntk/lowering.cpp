#include "formats/cntk/lowering.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "formats/cntk/recurrence.h"
#include "formats/cntk/translate_onnx.h"
#include "ops/elementwise.h"
#include "ops/leaves.h"
#include "ops/measuring.h"

namespace cntk {
namespace {

using Axes = Variable::Axes;

Layout layout_of(const Variable& variable) {
  return variable.axes == Axes::none ? Layout::tensor : variable.axes == Axes::batch ? Layout::batch : Layout::sequence;
}

class Lowering {
 public:
  explicit Lowering(Translator& translator) : network_(translator.network), translator_(translator) {}

  void translate_behind(const std::vector<int>& outputs) {
    const std::vector<std::vector<int>> groups = strongly_connected_groups(network_, outputs);
    // Inputs keep the file's order.
    std::vector<int> inputs;
    for (const std::vector<int>& group : groups) {
      const NetworkNode& node = network_.nodes[group[0]];
      if (node.operation == "Input") inputs.push_back(group[0]);
      if (node.attributes.has("dtype") && node.attributes.dtype("dtype") != DType::f32 &&
          is_real(node.attributes.dtype("dtype")) &&
          (node.operation == "Input" || node.attributes.flag("learnable") ||
           (node.operation == "Parameter" && is_half(node.attributes.dtype("dtype"))))) {
        model_.precision = node.attributes.dtype("dtype");
      }
    }
    std::ranges::sort(inputs);
    for (const int node : inputs) add_input(node);

    for (const std::vector<int>& group : groups) {
      const NetworkNode& node = network_.nodes[group[0]];
      if (group.size() > 1 || std::ranges::count(node.inputs, group[0]) != 0) {
        translate_recurrence(translator_, group);
      } else if (node.operation != "Input") {
        Variables operands;
        for (const int input : node.inputs) operands.push_back(translator_.variables[input]);
        translator_.variables[group[0]] = translator_.translate(node, std::move(operands));
      }
    }
    Graph results;
    for (const int node : outputs) {
      const Variable& result = translator_.variables[node];
      results.outputs.push_back(result.value);
      if (result.axes == Axes::sequence) results.outputs.push_back(result.axis.offsets);
    }
    results.outputs.resize(keep_measurements(results, translator_.measurements));
    model_.graph.outputs = results.outputs;
  }

  void add_output(int node, const std::string& name) { add_output_port(translator_, node, name, model_); }

  ModelGraph finish() {
    if (translator_.call_counter) model_.call_counter = model_.add_input(translator_.call_counter);
    const auto is_padded = [](const NodePtr& node) { return node->is(op::unpack_index); };
    const auto is_whole = [](const Port& port) { return port.layout == Layout::tensor; };
    if (translator_.mixes_sequences || std::ranges::any_of(model_.inputs, is_whole)) {
      model_.batching = Batching::single;
    } else if (std::ranges::any_of(sorted_nodes(model_.graph.outputs), is_padded)) {
      model_.batching = Batching::equal_lengths;
    }
    return std::move(model_);
  }

 private:
  void add_input(int index) {
    const NetworkNode& node = network_.nodes[index];
    const Attributes& attributes = node.attributes;
    Port port{unique_name(network_, index), node.uid};
    Variable& variable = translator_.variables[index];
    const Dim batch = Dim::symbol(std::string(kBatch));
    Shape shape;
    if (attributes.has("axis")) {
      const auto [axis, is_new] = offsets_.emplace(attributes.text("axis"), -1);
      if (is_new) axis->second = model_.add_input(host_input({DType::i64, {batch + 1}}));
      port.offsets = axis->second;
      variable =
          Variable::of({{}, {model_.graph.inputs[port.offsets], Dim::symbol(format("frames.{}", port.offsets))}});
      shape.push_back(variable.axis.frames);
    } else if (attributes.flag("batch")) {
      variable.axes = Axes::batch;
      shape.push_back(batch);
    }
    const Ints& sizes = attributes.ints("shape");
    const Shape named = attributes.has("named_sizes") ? attributes.shape("named_sizes") : Shape{};
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      const int64_t size = sizes[sizes.size() - 1 - axis];
      const bool has_name = axis < named.size() && named[axis] != -1;
      shape.push_back(size > 0 ? Dim(size) : has_name ? named[axis] : Dim::symbol(format("{}.{}", port.name, axis)));
    }
    variable.value = input({translator_.working_type(attributes.dtype("dtype")), shape});
    label_new_nodes({variable.value}, port.name);
    port.layout = layout_of(variable);
    port.type = variable.value.type();
    port.position = model_.add_input(variable.value);
    port.sparse = attributes.flag("sparse");
    port.is_half = is_half(attributes.dtype("dtype"));
    model_.inputs.push_back(port);
  }

  const Network& network_;
  Translator& translator_;
  ModelGraph model_;
  std::map<std::string, int> offsets_;  // the position of each named axis's
};

}  // namespace

void add_output_port(const Translator& translator, int node, const std::string& name, ModelGraph& model) {
  const Variable& result = translator.variables[node];
  const std::string& operation = translator.behind(node).operation;
  // CNTK's own operations give positions as reals.
  const bool keeps_type = is_real(result.value.dtype()) || operation == "Input" || operation == "Parameter";
  const Value value = result.onnx ? with_context("output " + quote(name), [&] { return as_onnx_output(result); })
                                  : cast(result.value, keeps_type ? result.value.dtype() : DType::f32);
  label_new_nodes({value}, name);
  Port port{name, translator.network.nodes[node].uid, layout_of(result), value.type(), model.add_output(value)};
  if (result.axes == Axes::sequence) port.offsets = model.add_output(result.axis.offsets);
  port.is_half = result.onnx ? declared_dtype(result) == DType::f16
                             : is_half(model.precision) && std::ranges::all_of(model.inputs, &Port::is_half) &&
                                   operation != "Cast";
  model.outputs.push_back(port);
}

ModelGraph lower_behind(Translator& translator, const std::vector<int>& nodes) {
  Lowering lowering(translator);
  lowering.translate_behind(nodes);
  return lowering.finish();
}

ModelGraph lower(const Network& network, const Request& request) {
  std::vector<int> outputs;
  for (const std::string& name : request.outputs) outputs.push_back(find_node(network, name));
  if (outputs.empty()) outputs = default_outputs(network);

  Translator translator(network, request.narrow_doubles);
  Lowering lowering(translator);
  lowering.translate_behind(outputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    lowering.add_output(outputs[i], request.outputs.empty() ? unique_name(network, outputs[i]) : request.outputs[i]);
  }
  return lowering.finish();
}

}  // namespace cntk
