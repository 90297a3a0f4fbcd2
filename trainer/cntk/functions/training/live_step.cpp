#include "training/live_step.h"

#include <algorithm>

#include "api/devices.h"
#include "base/thread_pool.h"
#include "distributed/world.h"
#include "functions/computation.h"
#include "training/combined_rule.h"

namespace cntk::functions {
namespace {

constexpr const char* kCarried = "carried/0";

template <class Given>
auto* data_for(Given& arguments, const VariablePtr& input) {
  const auto found = std::ranges::find(arguments, input, &Arguments::value_type::first);
  return found == arguments.end() ? nullptr : &found->second;
}

const Batch* with_flags(const Arguments& arguments) {
  const auto found = std::ranges::find_if(arguments, [](const auto& each) { return !each.second.begins.empty(); });
  return found == arguments.end() ? nullptr : &found->second;
}

Ints continued_by(const Batch& batch) {
  if (!batch.continues.empty()) return batch.continues;
  Ints continues;
  for (const int64_t begins : batch.begins) continues.push_back(begins != 0 ? -1 : std::ssize(continues));
  return continues;
}

}  // namespace

TrainStep::State part_of(const TrainStep::State& state, std::string_view prefix) {
  TrainStep::State part;
  for (const auto& [name, tensor] : state) {
    if (name.starts_with(prefix)) part[name.substr(prefix.size())] = tensor;
  }
  return part;
}

/// Variables share it, to fetch their values from any thread. To avoid deadlock, none is called while it is locked.
struct LiveStep::Engine {
  Engine(const Network& network, const std::string& device_name, const StepOptions& options)
      : device(open_device(device_name)), step(network, *device, options) {}

  template <class Work>
  auto use(const Work& work) {
    const std::scoped_lock lock(mutex);
    return work(step);
  }

  std::unique_ptr<Device> device;
  TrainStep step;
  bool is_profiling = false;
  std::recursive_mutex mutex;  // a user's function may read a parameter during the step
};

LiveStep::LiveStep(VariableList criteria, const std::vector<Learner*>& learners) : criteria_(std::move(criteria)) {
  for (Learner* learner : learners) members_.push_back({learner});
}

LiveStep::~LiveStep() {
  // Otherwise they would keep all the step's memory alive.
  try {
    for (const Leaf& leaf : leaves_) {
      if (leaf.changes && leaf.version == leaf.variable->version()) leaf.variable->value();
    }
    for (const Member& member : members_) {
      if (member.state_version == member.learner->state_version_) member.learner->state();
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): whoever reads the values will hear of it
  }
}

bool LiveStep::suits(const Arguments& arguments, const Call& call) {
  if (!graph_) return false;
  bool has_folded_changes = false;
  for (const Leaf& leaf : leaves_) {
    if (leaf.is_kept || leaf.version == leaf.variable->version()) continue;
    varying_.insert(leaf.variable.get());
    has_folded_changes = true;
  }
  const VariableList& watched = compiled_for_.outputs;
  const auto is_watched = [&](const VariablePtr& output) { return std::ranges::count(watched, output) != 0; };
  const auto is_given = [&](const VariablePtr& input) { return data_for(arguments, input) != nullptr; };
  const auto has_same_rule = [](const Member& member) { return member.rule_version == member.learner->rule_version_; };
  return !has_folded_changes && graph_->is_current() && call.device == compiled_for_.device &&
         call.exchange == compiled_for_.exchange && threads_ == thread_count() &&
         (carries_state_ || with_flags(arguments) == nullptr) && std::ranges::all_of(members_, has_same_rule) &&
         std::ranges::all_of(call.outputs, is_watched) &&
         // Outputs that are no longer wanted may need inputs of their own.
         (watched == call.outputs || arguments.empty() || std::ranges::all_of(inputs_, is_given));
}

StepOptions LiveStep::options_for(Flattened& graph, const Arguments& arguments, const Call& call) const {
  const distributed::World& world = distributed::world();
  const auto first_output = graph.network.roots.begin() + std::ssize(criteria_);
  StepOptions options{
      .criteria = {graph.network.roots.begin(), first_output},
      .training = !members_.empty(),
      .carries_state = carries_state_ || with_flags(arguments) != nullptr,
      .rank = world.rank(),
      .threads = thread_count() != 0 ? thread_count() : std::max(available_cores() / world.sharing_cores(), 1),
      .watched = {first_output, graph.network.roots.end()},
      .exchange = call.exchange};

  for (int node = 0; node < std::ssize(graph.variables); ++node) {
    const VariablePtr& variable = graph.variables[node];
    Attributes& attributes = graph.network.nodes[node].attributes;
    if (variable->has_value()) {
      attributes.set("variable", variable->kind == Variable::Kind::parameter || varying_.contains(variable.get()));
      attributes.set("learnable", false);
    } else if (variable->kind == Variable::Kind::input) {
      const Batch* data = data_for(arguments, variable);
      if (variable->type.sparse || (data != nullptr && data->is_sparse())) options.sparse_inputs.push_back(node);
    }
  }

  std::vector<RulePart> parts;
  for (const Member& member : members_) {
    RulePart& part = parts.emplace_back(RulePart{.rule = member.learner->rule_});
    if (part.rule) part.rule->looked_up = looked_up_in(graph.network, options.sparse_inputs);
    for (const VariablePtr& parameter : member.learner->parameters()) {
      const int node = graph.node_of(*parameter);
      part.uids.push_back(node < 0 ? "" : graph.network.nodes[node].uid);
      if (node >= 0) graph.network.nodes[node].attributes.set("learnable", true);
    }
  }
  if (!parts.empty()) options.rule = combined_rule(std::move(parts));
  return options;
}

void LiveStep::compile(const Arguments& arguments, const Call& call) {
  VariableList roots = criteria_;
  roots.insert(roots.end(), call.outputs.begin(), call.outputs.end());
  Flattened graph(roots);
  const StepOptions options = options_for(graph, arguments, call);
  auto engine = std::make_shared<Engine>(graph.network, call.device, options);
  if (engine_) engine->step.restore(engine_->use([](TrainStep& step) { return step.state(); }));
  for (size_t i = 0; i < members_.size(); ++i) {
    Learner& learner = *members_[i].learner;
    engine->step.restore(state_prefix(i), learner.state());
    members_[i] = {&learner, learner.state_version_, learner.rule_version_};
  }

  const std::map<int, bool> kept = engine->step.kept_parameters();
  leaves_.clear();
  for (int node = 0; node < std::ssize(graph.variables); ++node) {
    const VariablePtr& variable = graph.variables[node];
    if (variable->has_value())
      leaves_.push_back(
          {variable, node, variable->version(), kept.contains(node), kept.contains(node) && kept.at(node)});
  }
  inputs_.clear();
  for (const Port& port : engine->step.inputs()) {
    const auto node = std::ranges::find(graph.network.nodes, port.uid, &NetworkNode::uid);
    inputs_.push_back(graph.variables.at(node - graph.network.nodes.begin()));
  }
  graph.network = {};
  graph_ = std::move(graph);
  engine_ = std::move(engine);
  compiled_for_ = call;
  threads_ = thread_count();
  carries_state_ = options.carries_state;
}

void LiveStep::send_changes() {
  if (restored_) {
    engine_->use([&](TrainStep& step) {
      TrainStep::State state = step.state();
      std::erase_if(state, [](const auto& entry) { return entry.first.starts_with("carried/"); });
      for (const auto& [name, tensor] : *restored_) state[name] = tensor;
      step.restore(state);
    });
    restored_.reset();
  }
  for (Leaf& leaf : leaves_) {
    const uint64_t version = leaf.variable->version();
    if (version == leaf.version) continue;
    const Tensor value = leaf.variable->value();
    engine_->use([&](TrainStep& step) { step.set_parameter(leaf.node, value); });
    leaf.version = version;
  }
  for (size_t i = 0; i < members_.size(); ++i) {
    Learner& learner = *members_[i].learner;
    if (members_[i].state_version == learner.state_version_) continue;
    const TrainStep::State& state = learner.state();
    engine_->use([&](TrainStep& step) { step.restore(state_prefix(i), state); });
    members_[i].state_version = learner.state_version_;
  }
}

void LiveStep::lend() {
  for (Leaf& leaf : leaves_) {
    if (!leaf.changes) continue;
    leaf.variable->set_value_lazily([engine = engine_, node = leaf.node] {
      return engine->use([&](TrainStep& step) { return step.parameter(node); });
    });
    leaf.version = leaf.variable->version();
  }
  for (size_t i = 0; i < members_.size(); ++i) {
    Learner& learner = *members_[i].learner;
    if (!learner.rule_) continue;
    learner.set_state_lazily(
        [engine = engine_, i] { return engine->use([&](TrainStep& step) { return step.state(state_prefix(i)); }); });
    members_[i].state_version = learner.state_version_;
  }
}

void LiveStep::prepare(const Arguments& arguments, const Call& call) {
  if (!suits(arguments, call)) compile(arguments, call);
  send_changes();
}

StepData LiveStep::data_of(Arguments& arguments) {
  static constexpr std::array<int64_t, 1> kNoSequences{0};
  StepData data;
  empty_shapes_.resize(inputs_.size());
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Variable& input = *inputs_[i];
    if (Batch* batch = data_for(arguments, inputs_[i])) {
      fit(*batch, input);
      data.inputs.push_back(batch->view());
    } else if (arguments.empty() && input.type.axes.value_or(DynamicAxes{}).count() > 0) {
      empty_shapes_[i] = {0};
      for (const int64_t size : input.type.shape.value_or(Ints{}))
        empty_shapes_[i].push_back(std::max<int64_t>(size, 1));
      data.inputs.push_back({.shape = empty_shapes_[i], .sequence_starts = kNoSequences});
    } else {
      fail("there is no data for the input {}", input.shown());
    }
  }
  if (const Batch* flagged = with_flags(arguments); flagged != nullptr && !begins_anew_)
    data.continues = continued_by(*flagged);
  return data;
}

int64_t LiveStep::run(Arguments& arguments, const Call& call) {
  prepare(arguments, call);
  const StepData data = data_of(arguments);
  StepSettings settings{.steps = call.steps};
  for (const Member& member : members_) {
    Learner& learner = *member.learner;
    const Learner::Rule* rule = learner.rule();
    if (rule == nullptr) continue;
    learner.note_news();
    add_settings(learner.settings(call.samples), settings.learner);
    if (rule->adds_noise) settings.seed = learner.seed_;
  }
  const int64_t samples = engine_->use([&](TrainStep& step) {
    if (std::exchange(engine_->is_profiling, is_profiling_) != is_profiling_) step.set_profiling(is_profiling_);
    step.run(data, settings);
    return step.latest_samples(0);
  });
  begins_anew_ = false;
  lend();
  return samples;
}

std::vector<Total> LiveStep::latest() {
  return engine_->use([](TrainStep& step) { return step.latest(); });
}

Batch LiveStep::output(const VariablePtr& variable) {
  const VariableList& watched = compiled_for_.outputs;
  const size_t index = std::ranges::find(watched, variable) - watched.begin();
  return engine_->use([&](TrainStep& step) { return Batch::copy_of(step.watched(index)); });
}

std::vector<Batch> LiveStep::gradients(const Learner& learner) {
  const size_t index = std::ranges::find(members_, &learner, &Member::learner) - members_.begin();
  if (!engine_ || index == members_.size() || learner.rule_) fail("the trainer has no gradients for this learner");
  const TrainStep::State kept = engine_->use([&](TrainStep& step) { return step.state(state_prefix(index)); });
  std::vector<Batch> all;
  for (const VariablePtr& parameter : learner.parameters()) {
    const auto found = kept.find(format("{}/gradient", all.size()));
    const Tensor like = found != kept.end() ? found->second : parameter->value();
    all.push_back(Batch::dense(found != kept.end() ? like : Tensor::filled(like.dtype(), like.extents(), 0)));
  }
  return all;
}

std::vector<Total> LiveStep::totals() {
  return engine_ ? engine_->use([](TrainStep& step) { return step.totals(); }) : std::vector<Total>(criteria_.size());
}

void LiveStep::set_totals(const std::vector<Total>& totals) {
  if (engine_) engine_->use([&](TrainStep& step) { step.set_totals(totals); });
}

void LiveStep::change(const std::function<void(TrainStep&)>& work) {
  if (!suits({}, compiled_for_)) compile({}, compiled_for_);
  send_changes();
  engine_->use(work);
  lend();
}

TrainStep::State LiveStep::own_state() {
  if (restored_ || !engine_) return restored_.value_or(TrainStep::State{});
  TrainStep::State state = engine_->use([](TrainStep& step) { return step.state(); });
  std::erase_if(state, [](const auto& entry) {
    return entry.first != "steps" && !entry.first.starts_with("carried/") && !entry.first.starts_with("loss scale/");
  });
  return state;
}

void LiveStep::restore_own_state(TrainStep::State state) {
  begins_anew_ = !state.contains(kCarried);
  restored_ = std::move(state);
}

std::vector<TimedKernel> LiveStep::take_profile() {
  return engine_ ? engine_->use([](TrainStep& step) { return step.take_profile(); }) : std::vector<TimedKernel>{};
}

}  // namespace cntk::functions
