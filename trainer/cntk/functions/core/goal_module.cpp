#include "functions/goal_module.h"

#include <algorithm>

#include "autodiff/gradient.h"
#include "autodiff/markers.h"
#include "base/error.h"
#include "ops/elementwise.h"
#include "ops/leaves.h"
#include "ops/reductions.h"
#include "ops/sequences.h"
#include "ops/shape_ops.h"
#include "passes/passes.h"
#include "passes/streaming.h"
#include "step/arrangement.h"

namespace cntk::functions {
namespace {

void give(Module& model, Port& port, const Value& result, const Variable& declared) {
  const Value value = cast(result, computed_as(declared.type.dtype.value_or(DType::f32)));
  label_new_nodes({value}, declared.uid);
  model.graph.outputs[port.position] = value;
  port.type = value.type();
  // The lowering drops the axis of sequences that it knows to have one frame.
  if (port.layout != Layout::batch || declared.type.axes.value_or(DynamicAxes{}).count() != 2) return;
  port.layout = Layout::sequence;
  port.offsets = model.add_output(uniform_axis(value.dim(0), 1).offsets);
}

/// The sum of the roots, each weighed by the gradient that the caller gives for it.
Value objective(const Goal& goal, std::span<const Port> roots, Module& model) {
  Value total;
  for (const Port& root : roots) {
    Value term = model.graph.outputs[root.position];
    if (!is_real(term.dtype())) fail("{} holds whole numbers, and so has no gradient", root.name);
    if (goal.seeded) {
      const Value seed = input({term.dtype(), {Dim::symbol(format("gradient.{}", model.inputs.size()))}});
      const std::string name = "gradient of " + root.uid;
      model.inputs.push_back({name, name, Layout::tensor, seed.type(), model.add_input(seed)});
      term = term * reshape(seed, term.shape());
    }
    term = reshape(reduce(flatten_from(term, 0), "sum", {0}), {});
    label_new_nodes({term}, root.uid);
    total = total ? total + cast(term, total.dtype()) : term;
  }
  return total;
}

/// Puts its gradient in the place of each of `wrt`, and drops the ports of the roots.
void differentiate(const Goal& goal, TrainingModule& module, const Device& device) {
  Module& model = module.model;
  Values& outputs = model.graph.outputs;
  const auto roots = model.outputs.begin() + std::ssize(goal.outputs);
  const Value loss = objective(goal, {roots, goal.roots.size()}, model);
  std::vector<int> positions;
  for (const Port& port : std::span(model.outputs).last(goal.wrt.size())) {
    const Values& inputs = model.graph.inputs;
    positions.push_back(static_cast<int>(std::ranges::find(inputs, outputs[port.position]) - inputs.begin()));
  }
  for (auto port = roots; port != model.outputs.end(); ++port) outputs[port->position] = loss;
  const int loss_position = roots->position;
  model.outputs.erase(roots, roots + std::ssize(goal.roots));
  simplify_for_gradient(model.graph);
  arrange_parameters(module, device);

  Values variables;
  for (const int position : positions) variables.push_back(model.graph.inputs.at(position));
  Graph graph = model.graph;
  graph.outputs.insert(graph.outputs.begin(), outputs[loss_position]);
  const Values all = gradient(graph, variables).outputs;
  const Values gradients(all.end() - std::ssize(variables), all.end());
  std::copy_n(all.begin() + 1, outputs.size(), outputs.begin());
  outputs[loss_position] = scalar(DType::f32, 0);
  for (size_t i = 0; i < gradients.size(); ++i) {
    const auto kept = std::ranges::find(model.variables, positions[i], &Module::Variable::input);
    const bool is_stored = kept != model.variables.end();
    give(model, model.outputs[goal.outputs.size() + i],
         is_stored ? kept->arrangement.as_in_model(gradients[i], kept->storage->extents()) : gradients[i],
         *goal.wrt[i]);
  }
}

}  // namespace

VariableList results_of(const Goal& goal) {
  VariableList all = goal.outputs;
  for (const VariableList* more : {&goal.roots, &goal.wrt}) all.insert(all.end(), more->begin(), more->end());
  return all;
}

Module module_for(const Goal& goal, LinkedGraph& graph, bool live, bool streams, const Device& device) {
  const VariableList results = results_of(goal);
  for (const VariablePtr& variable : goal.wrt) graph.set_learnable(*variable);
  TrainingModule module = graph.lower(
      {.outputs = graph.roots(0, results.size()), .training = goal.training, .differentiates = !goal.roots.empty()},
      live);
  Module& model = module.model;
  for (size_t i = 0; i < goal.outputs.size() + goal.roots.size(); ++i)
    give(model, model.outputs[i], Value(model.graph.outputs[model.outputs[i].position]), *results[i]);
  if (!goal.roots.empty()) differentiate(goal, module, device);
  drop_markers(model.graph);
  if (streams) {
    model.batching = Batching::any;
    carry_state_between_calls(model);
  }
  if (goal.roots.empty() && !model.variables.empty()) {
    // Some of these patterns are no longer there once layouts are settled.
    recognize(model.graph);
    simplify_for_gradient(model.graph);
    arrange_parameters(module, device);
  }
  return std::move(model);
}

}  // namespace cntk::functions
