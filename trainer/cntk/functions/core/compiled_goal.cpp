#include "functions/compiled_goal.h"

#include <algorithm>

#include "api/devices.h"

namespace cntk::functions {
namespace {

size_t add_input_port(Module& module, int position, const std::string& name) {
  module.inputs.push_back({name, name, Layout::tensor, module.graph.inputs[position].type(), position});
  return module.inputs.size() - 1;
}

std::vector<VariableBinding::Use> uses_of(const std::vector<CompiledGoal::Bound>& variables) {
  std::vector<VariableBinding::Use> uses;
  for (const CompiledGoal::Bound& bound : variables) uses.push_back({bound.storage, bound.arrangement});
  return uses;
}

/// The variable that keeps a model for later goals, and frees it with itself.
Variable* keeper_among(const VariableList& leaves, const VariableList& arguments) {
  const auto size = [](const VariablePtr& leaf) { return element_count(leaf->storage()->extents()); };
  return !leaves.empty() ? std::ranges::max(leaves, {}, size).get() : arguments.empty() ? nullptr : arguments[0].get();
}

}  // namespace

CompiledGoal::Runner::Runner(const CompiledGoal& compiled)
    : fed(compiled.variables.size()), session(compiled.model, thread_count(), false) {
  if (fed.empty()) return;
  transfers = compiled.model->device().open_stream(1);
  binding = std::make_unique<VariableBinding>(uses_of(compiled.variables), compiled.model->device(), *transfers);
}

std::shared_ptr<CompiledGoal> CompiledGoal::find_or_add(Key key, Variable* keeper) {
  constexpr size_t kMostKept = 2;
  static auto& known = *new std::vector<std::weak_ptr<CompiledGoal>>;
  static std::mutex mutex;
  std::vector<std::shared_ptr<void>> freed_after_the_lock;
  const std::scoped_lock lock(mutex);
  std::erase_if(known, [](const std::weak_ptr<CompiledGoal>& each) { return each.expired(); });
  std::shared_ptr<CompiledGoal> found;
  for (const std::weak_ptr<CompiledGoal>& each : known) {
    const std::shared_ptr<CompiledGoal> other = each.lock();
    if (other && other->key_ == key) found = other;
    freed_after_the_lock.push_back(other);
    if (found) break;
  }
  if (!found) {
    known.push_back(found = std::make_shared<CompiledGoal>());
    found->key_ = std::move(key);
  }
  if (keeper == nullptr) return found;
  std::vector<std::shared_ptr<void>>& kept = keeper->compiled;
  std::erase(kept, found);
  kept.insert(kept.begin(), found);
  if (kept.size() > kMostKept) freed_after_the_lock.push_back(std::move(kept.back()));
  kept.resize(std::min(kept.size(), kMostKept));
  return found;
}

std::shared_ptr<CompiledGoal> CompiledGoal::of(const Goal& goal, LinkedGraph& graph, const VariableList& arguments,
                                               Ints form, std::optional<bool> live, bool streams,
                                               int64_t& compilations) {
  std::unique_ptr<Device> device = open_device(goal.device);
  const bool has_variables = live ? *live : graph.is_trained_on(*device);
  const bool only_scores = goal.roots.empty() && !goal.training && graph.is_pure();
  std::shared_ptr<CompiledGoal> compiled = std::make_shared<CompiledGoal>();
  if (only_scores) {
    for (const VariableList* some : {&arguments, &goal.outputs}) {
      for (const VariablePtr& variable : *some) form.push_back(graph.node_of(*variable));
      form.push_back(-1);
    }
    compiled = find_or_add({device->name(), std::move(form), graph.fingerprint(has_variables, *device)},
                           keeper_among(graph.leaves(), arguments));
  }
  const std::scoped_lock lock(compiled->mutex_);
  if (compiled->model) {
    graph.skip_lowering();
  } else {
    compiled->compile(goal, graph, arguments, has_variables, streams, std::move(device));
    ++compilations;
  }
  return compiled;
}

void CompiledGoal::compile(const Goal& goal, LinkedGraph& graph, const VariableList& arguments, bool live, bool streams,
                           std::unique_ptr<Device> device) {
  Module module = module_for(goal, graph, live, streams, *device);
  data_ports.clear();
  variables.clear();
  for (const VariablePtr& argument : arguments)
    data_ports.push_back(std::ranges::find(graph.inputs(), argument) - graph.inputs().begin());
  for (size_t port = graph.inputs().size(); port < module.inputs.size(); ++port) data_ports.push_back(port);
  if (module.call_counter >= 0) call_port = add_input_port(module, std::exchange(module.call_counter, -1), "call");
  for (const Module::Variable& variable : module.variables) add_ports(variable, module, graph);
  // Without a scale on the loss, gradients in half precision would underflow.
  const DType own = goal.roots.empty() ? module.precision : computed_as(module.precision);
  const DType products = own == DType::f64 ? own : precision().value_or(own);
  model = std::make_shared<const Model>(std::move(module), std::move(device), products);
}

void CompiledGoal::add_ports(const Module::Variable& variable, Module& module, const LinkedGraph& graph) {
  Bound& bound = variables.emplace_back(variable.source, variable.storage, variable.arrangement,
                                        add_input_port(module, variable.input, variable.name));
  if (variable.output < 0) return;
  bound.next_port = module.outputs.size();
  bound.is_statistic = !graph.is_assigned(variable.source);
  module.outputs.push_back(
      {variable.name, variable.name, Layout::tensor, module.graph.outputs[variable.output].type(), variable.output});
}

std::unique_ptr<CompiledGoal::Runner> CompiledGoal::take_runner() {
  std::unique_lock lock(mutex_);
  ++callers_;
  if (spare_) return std::move(spare_);
  lock.unlock();
  return std::make_unique<Runner>(*this);
}

void CompiledGoal::give_back(std::unique_ptr<Runner> runner) {
  const std::scoped_lock lock(mutex_);
  if (callers_ > 1) spare_.swap(runner);
}

}  // namespace cntk::functions
