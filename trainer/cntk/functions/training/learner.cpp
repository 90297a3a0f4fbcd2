#include "training/learner.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "base/text.h"
#include "functions/computation.h"
#include "training/linked_step.h"

namespace cntk::functions {
namespace {

using Kind = Learner::Rule::Kind;

constexpr const char* kCounts = "counts";
constexpr const char* kRate = "rate";
constexpr std::string_view kState = "state/";
/// The samples, minibatches and sweeps, the seed, and the kind of rule.
constexpr int64_t kCountsSize = 5;

int64_t kind_number(const Learner::Rule* rule) { return rule == nullptr ? -1 : static_cast<int64_t>(rule->kind); }

std::string leaf_name(size_t position) { return format("leaf/{}", position); }

VariableList checked(VariableList parameters) {
  if (parameters.empty()) fail("a learner needs at least one parameter");
  std::set<const Variable*> seen;
  for (const VariablePtr& parameter : parameters) {
    if (parameter->kind != Variable::Kind::parameter) fail("{} is not a parameter", parameter->shown());
    if (!seen.insert(parameter.get()).second) fail("the learner is given {} twice", parameter->shown());
  }
  return parameters;
}

void check_rule(const Learner::Rule& rule, const Learner::Schedules& schedules) {
  for (const Schedule* momentum : {&schedules.momentum, &schedules.variance_momentum}) {
    for (const double value : momentum->values()) {
      if (value < 0 || value > 1) fail("a momentum must be from 0 to 1, not {}", value);
    }
  }
  if (!(rule.l1 >= 0 && rule.l2 >= 0)) fail("the weight of a regulariser can't be negative");
  if (!(rule.clipping_threshold >= 0)) fail("the threshold for clipping can't be negative");
  if (!(rule.epsilon >= 0)) fail("epsilon can't be negative");
  const auto [gamma, increase, decrease, smallest, largest] = rule.rms_prop;
  if (!(gamma > 0 && gamma < 1 && increase > 1 && decrease > 0 && decrease < 1 && smallest > 0 && largest > smallest))
    fail("RMSProp needs 0 < gamma < 1, inc > 1, 0 < dec < 1 and 0 < min < max");
}

/// A criterion whose gradient for each parameter is the input of the same position.
VariablePtr inner_product(const VariableList& parameters, const VariableList& gradients) {
  VariablePtr sum;
  for (size_t i = 0; i < parameters.size(); ++i) {
    VariablePtr term = make_function("ElementTimes", {parameters[i], gradients[i]})->output();
    term = make_function("ReduceElements", {term},
                         {{"reductionOpName", std::string("Sum")},
                          {"axisVec", Ints{special_axis::kAllStatic}},
                          {"reductionKeepDimensions", false}})
               ->output();
    sum = sum ? make_function("Plus", {sum, term})->output() : term;
  }
  return sum;
}

}  // namespace

Learner::Learner(VariableList parameters, Schedule rate)
    : parameters_(checked(std::move(parameters))), schedules_{std::move(rate)} {}

Learner::Learner(VariableList parameters, const Rule& rule, Schedules schedules)
    : parameters_(checked(std::move(parameters))),
      rule_(rule),
      schedules_(std::move(schedules)),
      seed_(static_cast<int64_t>(next_seed())) {
  check_rule(rule, schedules_);
  rule_->adds_noise = !schedules_.noise.is_always(0);
}

Learner::Learner(VariableList parameters, Universal universal)
    : parameters_(checked(std::move(parameters))), schedules_{1} {
  if (universal.gradients.size() != parameters_.size()) fail("a universal learner needs a gradient for each parameter");
  const VariableList leaves = leaves_behind(universal.updates);
  for (const VariablePtr& leaf : leaves) {
    if (!leaf->has_value()) fail("an update can't depend on the input {}", leaf->shown());
    if (std::ranges::count(parameters_, leaf) + std::ranges::count(universal.gradients, leaf) == 0)
      own_leaves_.push_back(leaf);
  }
  for (const VariablePtr& parameter : parameters_) {
    if (std::ranges::count(leaves, parameter) == 0) fail("the update does not involve {}", parameter->shown());
  }
  universal_ = std::move(universal);
}

Learner::~Learner() = default;

double Learner::now(const Schedule& schedule) const {
  return schedule.at(schedule.counts_sweeps() ? counts_.sweeps : counts_.samples);
}

void Learner::reset_rate(const Schedule& rate) {
  if (universal_) fail("a universal learner has no rate: it is a part of the update");
  schedules_.rate = rate.delayed(rate.counts_sweeps() ? counts_.sweeps : counts_.samples);
}

void Learner::set_mean_gradient(bool on) {
  if (!rule_) fail("only a built-in learner can take the mean of the gradients");
  if (std::exchange(rule_->mean_gradient, on) != on) ++rule_version_;
}

void Learner::note_news() {
  news_.clear();
  const auto note = [&](std::optional<double>& reported, std::string_view name, const Schedule& schedule) {
    if (std::exchange(reported, now(schedule)) == now(schedule)) return;
    const int64_t size = schedule.minibatch_size;
    news_.emplace_back(size == 0 ? format("{} per minibatch", name) : format("{} per {} samples", name, size),
                       now(schedule));
  };
  note(reported_[0], "Learning rate", schedules_.rate);
  if (rule_ && rule_->kind == Kind::momentum && rate() != 0) note(reported_[1], "Momentum", schedules_.momentum);
}

LearnerSettings Learner::settings(int64_t samples) const {
  const auto current = [&](const Schedule& schedule) { return PerSamples{now(schedule), schedule.minibatch_size}; };
  return {current(schedules_.rate), current(schedules_.momentum), current(schedules_.variance_momentum),
          now(schedules_.noise), samples};
}

void Learner::count(int64_t samples, bool ends_sweep) {
  counts_ = {counts_.samples + samples, counts_.minibatches + 1, counts_.sweeps + (ends_sweep ? 1 : 0)};
}

bool Learner::update(std::vector<Batch> gradients, int64_t samples, bool ends_sweep, const std::string& device) {
  if (gradients.size() != parameters_.size())
    fail("the learner has {} parameters, but is given {} gradients", parameters_.size(), gradients.size());
  if (samples < 1) fail("an update needs at least one sample, not {}", samples);
  if (universal_) {
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (gradients[i].is_sparse()) refuse("a universal learner can't take sparse gradients");
      fit(gradients[i], *parameters_[i]);
      const Tensor& values = gradients[i].values;
      universal_->gradients[i]->set_value(
          Tensor::copy_of(values.data(), values.dtype(), gradients[i].shape, values.dtype()));
    }
    if (!computation_)
      computation_ = std::make_unique<Computation>(Goal{.outputs = universal_->updates, .device = device});
    computation_->run({});
  } else if (rule_) {
    if (!step_) {
      gradients_.clear();
      for (const VariablePtr& parameter : parameters_) {
        const VariableType type{parameter->value().extents(), parameter->type.dtype, DynamicAxes{}};
        gradients_.push_back(
            make_input(type, "the gradient of " + (parameter->name.empty() ? parameter->uid : parameter->name)));
      }
      step_ = std::make_unique<LinkedStep>(VariableList{inner_product(parameters_, gradients_)}, std::vector{this});
    }
    Arguments arguments;
    for (size_t i = 0; i < gradients.size(); ++i) arguments.emplace_back(gradients_[i], std::move(gradients[i]));
    step_->run(arguments, {.device = device, .samples = samples, .steps = counts_.minibatches});
    if (rate() == 0) return false;
  } else {
    fail("this learner's owner makes its updates");
  }
  count(samples, ends_sweep);
  return true;
}

TrainStep::State Learner::state() const {
  TrainStep::State all;
  for (const auto& [name, variable] : state_) all[name] = variable.storage->read();
  return all;
}

void Learner::set_state(const TrainStep::State& state) {
  // What no step has taken up can't be reset, as only a step knows how it begins.
  std::erase_if(state_, [](const auto& entry) { return entry.second.name.empty(); });
  for (const auto& [name, variable] : state_) {
    if (!state.contains(name)) variable.reset();
  }
  for (const auto& [name, tensor] : state) {
    std::shared_ptr<DeviceVariable>& storage = state_[name].storage;
    if (storage) storage->write(tensor);
    if (!storage) storage = std::make_shared<DeviceVariable>(tensor);
  }
}

void Learner::share_state(const std::string& name, Module::Variable& state) {
  if (const auto found = state_.find(name); found != state_.end()) {
    const std::shared_ptr<DeviceVariable>& own = found->second.storage;
    if (own->dtype() == state.storage->dtype() && own->extents() == state.storage->extents()) {
      state.storage = own;
    } else {
      state.storage->write(own->read());
    }
  }
  state_[name] = state;
}

TrainStep::State Learner::checkpoint() {
  return checkpoint_of(counts_, schedules_.rate.numbers(), rule_ ? state() : TrainStep::State{});
}

TrainStep::State Learner::checkpoint_of(const Counts& counts, const std::vector<double>& rate,
                                        const TrainStep::State& state) const {
  TrainStep::State saved{
      {kCounts, Tensor::of({counts.samples, counts.minibatches, counts.sweeps, seed_, kind_number(rule())})},
      {kRate, Tensor::copy_of(rate.data(), DType::f64, {std::ssize(rate)}, DType::f64)}};
  for (const auto& [name, tensor] : state) saved[std::string(kState) + name] = tensor;
  for (size_t i = 0; i < own_leaves_.size(); ++i) saved[leaf_name(i)] = own_leaves_[i]->value();
  return saved;
}

void Learner::check(const TrainStep::State& checkpoint) const {
  if (!checkpoint.contains(kCounts) || !checkpoint.contains(kRate) || checkpoint.at(kCounts).size() != kCountsSize)
    fail("this is not a learner's checkpoint");
  if (checkpoint.at(kCounts).to_ints().back() != kind_number(rule()))
    fail("the checkpoint is that of another kind of learner");
  Schedule::from_numbers(checkpoint.at(kRate).to_doubles());
  for (const auto& [name, tensor] : checkpoint) {
    size_t position = 0;
    if (!name.starts_with(kState) ||
        std::from_chars(name.data() + kState.size(), name.data() + name.size(), position).ec != std::errc{})
      continue;
    if (position >= parameters_.size() || parameters_[position]->type.shape != tensor.extents())
      fail("the checkpoint is that of a learner with other parameters");
  }
  for (size_t i = 0; i < own_leaves_.size(); ++i) {
    if (!checkpoint.contains(leaf_name(i)) || own_leaves_[i]->type.shape != checkpoint.at(leaf_name(i)).extents())
      fail("the checkpoint is that of a learner with another update");
  }
}

void Learner::restore(const TrainStep::State& checkpoint) {
  check(checkpoint);
  const Ints counts = checkpoint.at(kCounts).to_ints();
  counts_ = {counts[0], counts[1], counts[2]};
  seed_ = counts[3];
  schedules_.rate = Schedule::from_numbers(checkpoint.at(kRate).to_doubles());
  set_state(part_of(checkpoint, kState));
  for (size_t i = 0; i < own_leaves_.size(); ++i) own_leaves_[i]->set_value(checkpoint.at(leaf_name(i)));
}

}  // namespace cntk::functions
