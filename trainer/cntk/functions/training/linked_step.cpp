#include "training/linked_step.h"

#include <algorithm>

#include "api/devices.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "distributed/world.h"
#include "functions/computation.h"
#include "training/combined_rule.h"

namespace cntk::functions {
namespace {

constexpr const char* kCarried = "carried/0";

bool is_the_steps_own(std::string_view name) { return !name.starts_with("learner "); }

template <class Given>
auto* data_for(Given& arguments, const VariablePtr& input) {
  const auto found = std::ranges::find(arguments, input, &Arguments::value_type::first);
  return found == arguments.end() ? nullptr : &found->second;
}

DataOf finder(const Arguments& arguments) {
  return [&](const VariablePtr& input) { return data_for(arguments, input); };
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

struct LinkedStep::Compiled {
  LinkedGraph graph;
  Call call;
  Ints form;
  bool carries_state;
  std::unique_ptr<Device> device;
  std::unique_ptr<TrainStep> step;
  bool is_profiling = false;
};

std::optional<DType> StepChoices::precision_called(std::string_view name) {
  if (name.empty()) return std::nullopt;
  if (name != "fp32" && name != "fp16" && name != "bf16")
    fail("the precision must be 'fp32', 'fp16' or 'bf16', not {}", quote(name));
  return name == "fp32" ? DType::f32 : name == "fp16" ? DType::f16 : DType::bf16;
}

Ints LinkedStep::form() const {
  Ints form{thread_count(), static_cast<int64_t>(choices_.precision.value_or(precision().value_or(DType::f64))),
            choices_.recomputes ? 1 : 0};
  for (const Learner* learner : learners_) form.push_back(learner->rule_version_);
  return form;
}

LinkedStep::LinkedStep(VariableList criteria, const std::vector<Learner*>& learners)
    : criteria_(std::move(criteria)), learners_(learners) {}

LinkedStep::~LinkedStep() = default;

TrainStep& LinkedStep::step() { return *compiled_->step; }

bool LinkedStep::suits(const Arguments& arguments, const Call& call) const {
  if (!compiled_) return false;
  const Compiled& own = *compiled_;
  const auto is_watched = [&](const VariablePtr& output) { return std::ranges::count(own.call.outputs, output) != 0; };
  const auto is_given = [&](const VariablePtr& input) { return data_for(arguments, input) != nullptr; };
  return own.graph.is_current(finder(arguments)) && own.step->shares_with_writers() && call.device == own.call.device &&
         own.form == form() && (own.carries_state || with_flags(arguments) == nullptr) &&
         std::ranges::all_of(call.outputs, is_watched) &&
         // Outputs that are no longer wanted may need inputs of their own.
         (own.call.outputs == call.outputs || arguments.empty() || std::ranges::all_of(own.graph.inputs(), is_given));
}

LinkedGraph LinkedStep::link(const VariableList& outputs, const Arguments& arguments) const {
  VariableList roots = criteria_;
  roots.insert(roots.end(), outputs.begin(), outputs.end());
  LinkedGraph graph(roots, finder(arguments));
  for (const Learner* learner : learners_) {
    for (const VariablePtr& parameter : learner->parameters()) {
      if (graph.node_of(*parameter) >= 0) graph.set_learnable(*parameter);
    }
  }
  return graph;
}

void LinkedStep::check_gradients() const {
  try {
    LinkedGraph graph = link({}, {});
    cntk::check_gradients(graph.lower({.criteria = graph.roots(0, 1)}, true));
  } catch (const Error& error) {
    // The graph may yet be completed, and then the first step will tell.
    if (error.kind() == Error::Kind::unsupported) throw;
  }
}

void LinkedStep::compile(const Arguments& arguments, const Call& call) {
  const distributed::World& world = distributed::world();
  const bool carries_state = (compiled_ && compiled_->carries_state) || with_flags(arguments) != nullptr;
  auto next =
      std::make_unique<Compiled>(link(call.outputs, arguments), call, form(), carries_state, open_device(call.device));
  LinkedGraph& graph = next->graph;
  StepOptions options{
      .carries_state = carries_state,
      .recomputes = choices_.recomputes,
      .threads = thread_count() != 0 ? thread_count() : std::max(available_cores() / world.sharing_cores(), 1),
      .exchange = compiled_ ? step().exchange() : nullptr,
      .share_state = [learners = learners_](Module::Variable& state) {
        for (size_t i = 0; i < learners.size(); ++i) {
          const std::string prefix = state_prefix(i);
          if (state.name.starts_with(prefix)) learners[i]->share_state(state.name.substr(prefix.size()), state);
        }
      }};
  std::vector<RulePart> parts;
  for (const Learner* learner : learners_) {
    RulePart& part = parts.emplace_back(RulePart{.rule = learner->rule_});
    for (const VariablePtr& parameter : learner->parameters())
      part.uids.push_back(graph.node_of(*parameter) < 0 ? "" : graph.uid_of(*parameter));
  }
  if (!parts.empty()) options.rule = combined_rule(std::move(parts));

  TrainingModule module = graph.lower({.criteria = graph.roots(0, criteria_.size()),
                                       .outputs = graph.roots(criteria_.size(), call.outputs.size()),
                                       .training = !learners_.empty(),
                                       .rank = world.rank()},
                                      true);
  const std::optional<DType> chosen = choices_.precision ? choices_.precision : precision();
  if (module.model.precision == DType::f64) {
    options.precision = choices_.precision.value_or(DType::f32);  // The step refuses half precision.
  } else if (chosen) {
    module.model.precision = DType::f32;
    if (!learners_.empty() || next->device->multiplies_in(*chosen)) options.precision = *chosen;
  }
  next->step = std::make_unique<TrainStep>(std::move(module), *next->device, options);
  if (compiled_) next->step->update(step().state(is_the_steps_own));
  compiled_ = std::move(next);
}

void LinkedStep::prepare(const Arguments& arguments, const Call& call) {
  if (!suits(arguments, call)) compile(arguments, call);
  TrainStep& current = step();
  if (restored_) current.update(*restored_);
  restored_.reset();
}

StepData LinkedStep::data_of(Arguments& arguments) {
  static constexpr std::array<int64_t, 1> kNoSequences{0};
  const VariableList& inputs = compiled_->graph.inputs();
  StepData data;
  empty_shapes_.resize(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Variable& input = *inputs[i];
    if (Batch* batch = data_for(arguments, inputs[i])) {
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

int64_t LinkedStep::run(Arguments& arguments, const Call& call) {
  prepare(arguments, call);
  const StepData data = data_of(arguments);
  StepSettings settings{.steps = call.steps};
  for (Learner* learner : learners_) {
    const Learner::Rule* rule = learner->rule();
    if (rule == nullptr) continue;
    learner->note_news();
    add_settings(learner->settings(call.samples), settings.learner);
    if (rule->adds_noise) settings.seed = learner->seed_;
  }
  if (std::exchange(compiled_->is_profiling, is_profiling_) != is_profiling_) step().set_profiling(is_profiling_);
  step().run(data, settings);
  begins_anew_ = false;
  return step().latest_samples(0);
}

std::vector<Total> LinkedStep::latest() { return step().latest(); }

Batch LinkedStep::output(const VariablePtr& variable) {
  const VariableList& watched = compiled_->call.outputs;
  return Batch::copy_of(step().watched(std::ranges::find(watched, variable) - watched.begin()));
}

std::vector<Batch> LinkedStep::gradients(const Learner& learner) {
  if (!compiled_ || std::ranges::count(learners_, &learner) == 0 || learner.rule_)
    fail("the trainer has no gradients for this learner");
  step().finish();
  const TrainStep::State kept = learner.state();
  std::vector<Batch> all;
  for (const VariablePtr& parameter : learner.parameters()) {
    const auto found = kept.find(format("{}/gradient", all.size()));
    const std::shared_ptr<DeviceVariable> like = parameter->storage();
    all.push_back(
        Batch::dense(found != kept.end() ? found->second : Tensor::filled(like->dtype(), like->extents(), 0)));
  }
  return all;
}

std::vector<Total> LinkedStep::totals() { return compiled_ ? step().totals() : std::vector<Total>(criteria_.size()); }

void LinkedStep::set_totals(const std::vector<Total>& totals) {
  if (compiled_) step().set_totals(totals);
}

TrainStep::State LinkedStep::own_state() {
  if (restored_ || !compiled_) return restored_.value_or(TrainStep::State{});
  return step().state([](std::string_view name) {
    return name == "steps" || name.starts_with("carried/") || name.starts_with("loss scale/");
  });
}

void LinkedStep::restore_own_state(TrainStep::State state) {
  begins_anew_ = !state.contains(kCarried);
  restored_ = std::move(state);
}

std::vector<TimedKernel> LinkedStep::take_profile() {
  return compiled_ ? step().take_profile() : std::vector<TimedKernel>{};
}

}  // namespace cntk::functions
