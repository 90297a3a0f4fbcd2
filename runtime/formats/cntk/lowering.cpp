#include "formats/cntk/lowering.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "formats/cntk/recurrence.h"
#include "ops/elementwise.h"
#include "ops/leaves.h"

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
    for (const Value& measuring : translator_.measurements) model_.add_output(measuring);
  }

  void add_output(int node, const std::string& name) {
    const Variable& result = translator_.variables[node];
    const Value value = is_real(result.value.dtype()) ? result.value : cast(result.value, DType::f32);
    label_new_nodes({value}, name);
    Port port{name, network_.nodes[node].uid, layout_of(result), value.type(), model_.add_output(value)};
    if (result.axes == Axes::sequence) port.offsets = model_.add_output(result.axis.offsets);
    port.is_half = is_half(model_.precision) && std::ranges::all_of(model_.inputs, &Port::is_half) && !is_cast(node);
    model_.outputs.push_back(port);
  }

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
  bool is_cast(int node) const { return translator_.behind(node).operation == "Cast"; }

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
    for (size_t axis = sizes.size(); axis-- > 0;) {
      shape.push_back(sizes[axis] > 0 ? Dim(sizes[axis])
                                      : Dim::symbol(format("{}.{}", port.name, shape.size() - variable.lead())));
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
