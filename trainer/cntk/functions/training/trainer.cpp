#include "training/trainer.h"

#include <algorithm>
#include <set>

namespace cntk::functions {
namespace {

std::vector<Learner*> borrowed(const std::vector<LearnerPtr>& learners) {
  std::vector<Learner*> all;
  all.reserve(learners.size());
  for (const LearnerPtr& learner : learners) all.push_back(learner.get());
  return all;
}

}  // namespace

Trainer::Trainer(VariableList model, const VariableList& criteria, std::vector<LearnerPtr> learners,
                 std::optional<Distribution> distribution)
    : roots_(std::move(model)), learners_(std::move(learners)), step_(criteria, borrowed(learners_)) {
  if (criteria.empty()) fail("a trainer needs a loss");
  for (const VariablePtr& criterion : criteria) {
    if (std::ranges::count(roots_, criterion) == 0) roots_.push_back(criterion);
  }
  check_learners();
  step_.check_gradients();
  if (!distribution) return;
  for (const LearnerPtr& learner : learners_) {
    if (learner->rule() == nullptr && distribution->settings.method != distributed::Settings::Method::data_parallel)
      refuse("workers that share their models need built-in learners");
  }
  workers_.emplace(std::move(*distribution), step_);
}

void Trainer::check_learners() const {
  if (learners_.empty()) fail("a trainer needs at least one learner");
  const VariableList leaves = leaves_behind(roots_);
  std::set<VariablePtr> learned;
  for (const LearnerPtr& learner : learners_) {
    for (const VariablePtr& parameter : learner->parameters()) {
      if (std::ranges::count(leaves, parameter) == 0)
        fail("a learner has the parameter {}, which is no part of the model or the criteria", parameter->shown());
      if (!learned.insert(parameter).second) fail("two learners have the parameter {}", parameter->shown());
    }
  }
}

Trainer::Trained Trainer::train(Arguments arguments, bool ends_sweep, const VariableList& outputs,
                                const std::string& device) {
  const std::scoped_lock lock(mutex_);
  const LinkedStep::Call call{device, outputs};
  Workers* team = workers_ && workers_->share_at(learners_[0]->counts().samples) ? &*workers_ : nullptr;
  last_ = {};
  if (team != nullptr) {
    last_ = team->run(arguments, ends_sweep, call);
  } else if (!arguments.empty()) {
    last_ = {step_.run(arguments, call), ends_sweep};
  }
  Trained trained{false, last_.samples, last_.ends_sweep, last_.has_synchronized};
  if (trained.samples == 0) return trained;

  for (const VariablePtr& output : arguments.empty() ? VariableList{} : outputs)
    trained.outputs.push_back(step_.output(output));
  for (const LearnerPtr& learner : learners_) {
    if (learner->is_universal()) {
      trained.has_learned |= learner->update(step_.gradients(*learner), trained.samples, trained.ends_sweep, device);
    } else if (learner->rule() != nullptr && learner->rate() != 0) {
      learner->count(trained.samples, trained.ends_sweep);
      trained.has_learned = true;
    }
  }
  return trained;
}

std::vector<Total> Trainer::latest() {
  const std::scoped_lock lock(mutex_);
  if (last_.samples == 0) fail("there has been no minibatch of training, or the last was empty");
  if (last_.totals.empty()) last_.totals = step_.latest();
  return last_.totals;
}

std::vector<Total> Trainer::totals() {
  const std::scoped_lock lock(mutex_);
  return step_.totals();
}

void Trainer::reset_totals() {
  const std::scoped_lock lock(mutex_);
  step_.set_totals(std::vector<Total>(step_.totals().size()));
}

std::vector<Batch> Trainer::gradients(const Learner& learner) {
  const std::scoped_lock lock(mutex_);
  return step_.gradients(learner);
}

}  // namespace cntk::functions
