#include "step/arrangement.h"

#include "graph/rewrite.h"
#include "ops/leaves.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

/// For each value that is only read reshaped and transposed, the result of that.
ValueMap<Value> find_transposed(const Graph& graph) {
  const Uses uses(graph);
  ValueMap<Value> found;
  for (const NodePtr& node : sorted_nodes(graph.outputs)) {
    if (!node->is(op::transpose)) continue;
    const Value& split = node->input(0);
    const Value& whole = split.is(op::reshape) ? split.operand(0) : split;
    if (uses.read_once(split) && uses.read_once(whole)) found[whole] = {node, 0};
  }
  return found;
}

}  // namespace

void arrange_parameters(TrainingModule& module, const Device& device) {
  Graph& graph = module.model.graph;
  const ValueMap<Value> transposed = find_transposed(graph);
  const std::string device_name = device.name();
  ValueMap<Value> replacements;
  for (size_t i = 0; i < module.model.variables.size(); ++i) {
    Module::Variable& variable = module.model.variables[i];
    if (variable.output >= 0) continue;
    const Value parameter = module.model.current(variable);
    const Value read = transposed.contains(parameter) ? transposed.at(parameter) : Value{};
    const Arrangement own =
        read ? Arrangement{evaluate(read.operand(0).shape(), {}), read.attributes().ints("perm")} : Arrangement{};
    // All ranks must keep what they learn in the same order, whatever else each of them runs.
    variable.arrangement =
        module.learnables.contains(i) ? own : variable.storage->arrangement_on(device_name).value_or(own);
    if (variable.arrangement.split.empty()) continue;

    const Extents& extents = variable.storage->extents();
    const Value kept = input({parameter.dtype(), variable.arrangement.kept_shape(extents)});
    label_new_nodes({kept}, parameter.node->label());
    graph.inputs[variable.input] = kept;
    replacements[parameter] = variable.arrangement.as_in_model(kept, extents);
    if (variable.arrangement == own) replacements[read] = kept;
  }
  graph.outputs = substitute(graph.outputs, replacements);
  module.substitute_in_probes(replacements);
}

}  // namespace cntk
