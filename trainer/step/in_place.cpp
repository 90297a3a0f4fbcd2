#include "step/in_place.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "api/devices.h"
#include "graph/rewrite.h"
#include "ops/control.h"
#include "ops/elementwise.h"
#include "ops/reductions.h"
#include "step/finite.h"
#include "step/recomputation.h"
#include "step/used_rows.h"

namespace cntk {
namespace {

/// A device without a kernel for it would give each row to one thread, and a loss has few rows of many classes.
Values spell_out_log_sum(const NodePtr& node, const Device& device) {
  constexpr int64_t kFewestClasses = 64;
  if (!node->is(op::reduce) || node->attributes().text("kind") != "log_sum_exp" || device.accepts(*node)) return {};
  const Value& x = node->input(0);
  const int64_t axis = node->attributes().integer("axis");
  if (!x.shape()[axis].is_constant() || x.shape()[axis].constant() < kFewestClasses) return {};
  const Value top = reduce(x, "max", {axis});
  const Value shift = call(Fn::select, {is_finite(top), top, number(top, 0)});
  return {call(Fn::log, {reduce(call(Fn::exp, {x - shift}), "sum", {axis})}) + shift};
}

/// All that the updates read, and the other outputs. Computing these first leaves no later reader of an old value.
/// Shallow ones come first, so the backward pass is done with each layer before it goes on to the next.
Values prerequisites(const Graph& graph, const StepGraph& step) {
  std::unordered_set<const Node*> updates;
  for (const Module::Variable& variable : step.model.variables) {
    if (variable.output >= 0) updates.insert(graph.outputs[variable.output].node.get());
  }
  Values first;
  for (const Value& output : graph.outputs) {
    for (const Value& value : updates.contains(output.node.get()) ? output.node->inputs() : Values{output}) {
      if (!value.is(op::constant) && !value.is(op::input) && !updates.contains(value.node.get()))
        first.push_back(value);
    }
  }
  std::unordered_map<const Node*, int> depths;
  for (const NodePtr& node : sorted_nodes(first)) {
    int depth = 0;
    for (const Value& input : node->inputs()) depth = std::max(depth, depths[input.node.get()] + 1);
    depths[node.get()] = depth;
  }
  std::ranges::stable_sort(first, {}, [&](const Value& value) { return depths[value.node.get()]; });
  return first;
}

/// What starts an exchange comes before all else, so that the backward pass goes on while it is under way.
Values in_turn(const Graph& graph) {
  Values starts;
  for (const NodePtr& node : sorted_nodes(graph.outputs)) {
    if (node->attributes().has("turn")) starts.push_back({node, 0});
  }
  std::ranges::sort(starts, {}, [](const Value& start) { return start.attributes().integer("turn"); });
  return starts;
}

void attach(const Report& report, const Exchange* exchange, Program& program) {
  for (Program::Segment& segment : program.segments) {
    for (Program::Step& step : segment.steps) {
      if (!step.kernel) continue;
      if (std::unique_ptr<Kernel> sender = report.compile(*step.node)) step.kernel = std::move(sender);
      std::unique_ptr<Kernel> kernel = exchange != nullptr ? exchange->compile(*step.node) : nullptr;
      if (kernel) step.kernel = std::move(kernel);
    }
  }
}

/// Whether a step reads each element of the slot `old` only to compute the same element of its results, and is done
/// with it once the one in `next` is known.
bool may_overwrite(const Program::Step& step, int old, int next) {
  if (step.kind != Program::Step::Kind::kernel || !step.node->is(op::elementwise)) return false;
  const Expression& code = step.node->attributes().expression("code");
  const int result = code.results[std::ranges::find(step.slots, next) - step.slots.begin() - step.input_count];
  const auto reads_old = [&](int position) {
    return code.code[position].fn == Fn::input && step.slots[code.code[position].args[0]] == old;
  };
  for (size_t i = 0; i < step.input_count; ++i) {
    if (step.slots[i] == old && first_column(*step.node, i) >= 0) return false;
  }
  for (const Instruction& later : std::span(code.code).subspan(result + 1)) {
    if (std::ranges::any_of(std::span(later.args).first(info_of(later.fn).operands), reads_old)) return false;
  }
  return std::ranges::none_of(code.results, reads_old);
}

/// For each slot, the segment and position of the last step that uses it, if any does.
using LastUses = std::vector<std::optional<std::pair<size_t, size_t>>>;

LastUses last_uses(const Program& program) {
  LastUses uses(program.slots.size());
  for (size_t segment = 0; segment < program.segments.size(); ++segment) {
    const std::vector<Program::Step>& steps = program.segments[segment].steps;
    for (size_t position = 0; position < steps.size(); ++position) {
      for (const int slot : steps[position].slots) uses[slot] = {segment, position};
    }
  }
  return uses;
}

void write_back(Program& program, LastUses& uses, const NodePtr& node, int old, int next) {
  const auto last = std::max(uses[old], uses[next]);
  Program::Step* last_user = last ? &program.segments[last->first].steps[last->second] : nullptr;
  const bool makes_next =
      last_user != nullptr && std::ranges::count(std::span(last_user->slots).subspan(last_user->input_count), next) > 0;
  if (node->is(op::put_rows) && !makes_next) throw std::logic_error("a table is read after its rows have changed");
  if (makes_next && (node->is(op::put_rows) || may_overwrite(*last_user, old, next))) {
    std::ranges::replace(last_user->slots, next, old);
    std::ranges::replace(program.outputs, next, old);
    uses[old] = last;
  } else {
    uses[old] = uses[next] = {program.segments.size() - 1, program.segments.back().steps.size()};
    program.segments.back().steps.push_back({Program::Step::Kind::transfer, node, {next, old}, 1});
  }
}

}  // namespace

std::unique_ptr<Program> compile_in_place(const StepGraph& step, const Device& device, const StepOptions& options,
                                          const Report& report) {
  Graph graph = step.model.graph;
  const Target target = target_of(device, step.model.precision);
  for_each_control_body(graph, [&](Graph& body) { optimize(body, target); });
  rewrite(graph, [&](const NodePtr& node, const Uses&) { return spell_out_log_sum(node, device); });
  optimize(graph, target);
  if (options.recomputes && options.rule) recompute_activations(graph, Value(graph.outputs[step.criteria[0].output]));
  Values first = in_turn(graph);
  // Otherwise a shallow gradient might be due, and with it a copy of its run, before the forward pass had ended.
  if (options.recomputes) first.insert(first.begin(), graph.outputs[step.criteria[0].output]);
  first.push_back(Report::sending(graph.outputs[step.report]));
  std::ranges::copy(prerequisites(graph, step), std::back_inserter(first));
  graph.outputs.insert(graph.outputs.begin(), first.begin(), first.end());
  auto program = std::make_unique<Program>(graph, device);
  program->outputs.erase(program->outputs.begin(), program->outputs.begin() + std::ssize(first));
  LastUses uses = last_uses(*program);
  for (const Module::Variable& variable : step.model.variables) {
    if (variable.output < 0) continue;
    write_back(*program, uses, graph.outputs[first.size() + variable.output].node, program->inputs[variable.input],
               program->outputs[variable.output]);
  }
  attach(report, options.exchange.get(), *program);
  return program;
}

}  // namespace cntk
