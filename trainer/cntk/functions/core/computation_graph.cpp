#include "functions/computation_graph.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "autodiff/gradient.h"
#include "autodiff/markers.h"
#include "formats/cntk/lowering.h"
#include "formats/cntk/translation.h"
#include "graph/rewrite.h"
#include "ops/elementwise.h"
#include "ops/leaves.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"
#include "step/training_lowering.h"

namespace cntk::functions {
namespace {

using Lowered = cntk::Variable;
using Axes = Lowered::Axes;

bool is_listed(const VariableList& list, const VariablePtr& variable) {
  return std::ranges::count(list, variable) != 0;
}

/// The training lowering is the one that knows Assign, so this keeps it from doing more.
void switch_off_training(Network& network) {
  for (NetworkNode& node : network.nodes) {
    if (node.operation == "Dropout") node.operation = "NoOp";
    if (node.operation != "BatchNormalization") continue;
    for (const char* name : {"normalizationTimeConstant", "blendTimeConstant"})
      node.attributes.set(name, std::numeric_limits<double>::infinity());
  }
}

class GraphBuilder {
 public:
  GraphBuilder(ComputationGraph& result, const Goal& goal)
      : result_(result), goal_(goal), source_(result.source), network_(result.source.network), model_(result.model) {}

  void describe_arguments(const VariableList& arguments, std::span<const Batch> data) {
    for (size_t i = 0; i < arguments.size(); ++i) {
      Attributes& attributes = network_.nodes[source_.node_of(*arguments[i])].attributes;
      const Extents& given = data[i].shape;
      attributes.set("shape", Ints(given.rbegin(), given.rbegin() + std::ssize(attributes.ints("shape"))));
      attributes.set("sparse", data[i].is_sparse() && !is_listed(goal_.wrt, arguments[i]));
    }
  }

  void lower(bool live) {
    bool assigns = false;
    for (size_t i = 0; i < network_.nodes.size(); ++i) {
      const VariablePtr& variable = source_.variables[i];
      assigns |= network_.nodes[i].operation == "Assign";
      if (!variable->has_value()) continue;
      const uint64_t version = variable->version();
      const bool may_change = variable->kind == Variable::Kind::parameter || version > 0;
      Attributes& attributes = network_.nodes[i].attributes;
      attributes = attributes.with("value", variable->value()).with("rate", 1.0);
      attributes.set("learnable", (live && may_change) || is_listed(goal_.wrt, variable));
      result_.leaves.push_back({variable, version});
    }
    if (live || assigns || goal_.training || !goal_.roots.empty()) {
      if (!goal_.training) switch_off_training(network_);
      lower_with_state(goal_.training || assigns);
    } else {
      Translator translator(network_, false);
      model_ = lower_behind(translator, network_.roots);
      lowered_ = std::move(translator.variables);
    }
    if (model_.call_counter >= 0) result_.call_port = add_input_port(std::exchange(model_.call_counter, -1), "call");
  }

  void add_results(const VariableList& arguments) {
    for (const VariablePtr& argument : arguments) {
      const std::string& uid = network_.nodes[source_.node_of(*argument)].uid;
      result_.data_ports.push_back(
          static_cast<int>(std::ranges::find(model_.inputs, uid, &Port::uid) - model_.inputs.begin()));
    }
    for (const VariablePtr& output : goal_.outputs) add_output_port(*output, lowered(*output));
    if (!goal_.roots.empty()) differentiate();
    for (const auto& [node, position] : next_values_) {
      const auto is_assignment = [&](const NetworkNode& user) {
        return user.operation == "Assign" && user.inputs[0] == node;
      };
      const VariablePtr& variable = source_.variables[node];
      result_.changes.push_back(
          {variable, static_cast<int>(model_.outputs.size()), std::ranges::none_of(network_.nodes, is_assignment)});
      add_output_port(*variable, {model_.graph.outputs[position]});
    }
    drop_markers(model_.graph);
    model_.graph.outputs = substitute(model_.graph.outputs, unset_settings_);
  }

 private:
  const Lowered& lowered(const Variable& variable) const { return lowered_[source_.node_of(variable)]; }

  void lower_with_state(bool training) {
    StepGraph step;
    lowered_ = lower_for_training(network_, network_.roots, {.training = training}, step);
    model_ = std::move(step.model);
    for (const SettingInput& setting : step.settings) {
      const Value& given = model_.graph.inputs[setting.input];
      unset_settings_[given] = scalar(given.dtype(), NAN);
    }
    for (const Resident& resident : step.residents) {
      if (resident.node < 0) refuse("an accumulator over epochs can be computed only by a trainer");
      const VariablePtr& variable = source_.variables[resident.node];
      std::ranges::find(result_.leaves, variable, &ComputationGraph::Leaf::variable)->port =
          add_input_port(resident.input, resident.name);
      if (resident.output >= 0) next_values_.emplace_back(resident.node, resident.output);
    }
  }

  int add_input_port(int position, const std::string& name) {
    model_.inputs.push_back({name, name, Layout::tensor, model_.graph.inputs[position].type(), position});
    return static_cast<int>(model_.inputs.size()) - 1;
  }

  void add_output_port(const Variable& variable, Lowered result) {
    // The lowering drops the axis of sequences that it knows to have one frame.
    if (result.axes == Axes::batch && variable.type.axes.value_or(DynamicAxes{}).count() == 2)
      result = Lowered::of(result.sequences());
    const Value value = cast(result.value, computed_as(variable.type.dtype.value_or(DType::f32)));
    label_new_nodes({value}, variable.uid);
    const Layout layout = result.axes == Axes::none    ? Layout::tensor
                          : result.axes == Axes::batch ? Layout::batch
                                                       : Layout::sequence;
    Port port{variable.uid, variable.uid, layout, value.type(), model_.add_output(value)};
    if (layout == Layout::sequence) port.offsets = model_.add_output(result.axis.offsets);
    model_.outputs.push_back(port);
  }

  /// The sum of the roots, each weighed by the gradient that the caller gives for it.
  Value objective() {
    Value total;
    for (const VariablePtr& root : goal_.roots) {
      Value term = cast(lowered(*root).value, computed_as(root->type.dtype.value_or(DType::f32)));
      if (goal_.seeded) {
        const Dim size = Dim::symbol(format("gradient.{}", model_.inputs.size()));
        const int position = model_.add_input(input({term.dtype(), {size}}));
        result_.data_ports.push_back(add_input_port(position, "gradient of " + root->uid));
        term = term * reshape(model_.graph.inputs[position], term.shape());
      }
      term = reshape(reduce(flatten_from(term, 0), "sum", {0}), {});
      label_new_nodes({term}, root->uid);
      total = total ? total + cast(term, total.dtype()) : term;
    }
    return total;
  }

  void differentiate() {
    const int loss = model_.add_output(objective());
    Values variables;
    for (const VariablePtr& variable : goal_.wrt) variables.push_back(lowered(*variable).value);
    simplify_for_gradient(model_.graph);
    Values& outputs = model_.graph.outputs;
    std::swap(outputs[0], outputs[loss]);
    const Values all = gradient(model_.graph, variables).outputs;
    auto next = all.begin() + std::ssize(outputs);
    std::copy(all.begin(), next, outputs.begin());
    outputs[0] = outputs[loss];
    outputs.pop_back();
    for (const VariablePtr& variable : goal_.wrt) add_output_port(*variable, lowered(*variable).with(*next++));
  }

  ComputationGraph& result_;
  const Goal& goal_;
  const Flattened& source_;
  Network& network_;
  ModelGraph& model_;
  Variables lowered_;
  ValueMap<Value> unset_settings_;
  std::vector<std::pair<int, int>> next_values_;  // the node of a leaf, and the output that it becomes
};

}  // namespace

VariableList results_of(const Goal& goal) {
  VariableList all = goal.outputs;
  for (const VariableList* more : {&goal.roots, &goal.wrt}) all.insert(all.end(), more->begin(), more->end());
  return all;
}

ComputationGraph::ComputationGraph(const Goal& goal, const VariableList& arguments, std::span<const Batch> data,
                                   bool live)
    : source(results_of(goal)) {
  GraphBuilder builder(*this, goal);
  builder.describe_arguments(arguments, data);
  builder.lower(live);
  builder.add_results(arguments);
  // The network's copies of the weights would outlive the values that they came from.
  source.network = {};
}

}  // namespace cntk::functions
