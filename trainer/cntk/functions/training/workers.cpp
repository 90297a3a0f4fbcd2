#include "training/workers.h"

#include "api/devices.h"

namespace cntk::functions {

using distributed::world;

Workers::Workers(Distribution distribution, LinkedStep& step) : distribution_(std::move(distribution)), step_(step) {}

void Workers::begin(const Arguments& arguments, const LinkedStep::Call& call) {
  step_.prepare(arguments, call);
  device_ = open_device(call.device);
  distributed::Team team(distribution_.settings, [this]() -> TrainStep& { return step_.step(); }, *device_);
  if (team.sharing() != nullptr) team.sharing()->restore(restored_);
  team.enter(0);
  team.begin();
  team_ = std::make_unique<distributed::Team>(std::move(team));
}

Workers::Outcome Workers::run(Arguments& arguments, bool ends_sweep, const LinkedStep::Call& call) {
  if (!team_) begin(arguments, call);
  return team_->sharing() != nullptr ? share_models(arguments, ends_sweep, call)
                                     : share_gradients(arguments, ends_sweep, call);
}

Workers::Outcome Workers::share_gradients(Arguments& arguments, bool ends_sweep, const LinkedStep::Call& call) {
  const std::vector<double> votes = world().sum({arguments.empty() ? 0.0 : 1.0, ends_sweep ? 1.0 : 0.0});
  if (votes[0] == 0) return {};
  return {step_.run(arguments, call), votes[1] > 0, world().size() > 1};
}

Workers::Outcome Workers::share_models(Arguments& arguments, bool ends_sweep, const LinkedStep::Call& call) {
  std::vector<Total> totals = step_.totals();
  std::vector<Total> added(totals.size());
  if (!arguments.empty()) {
    step_.run(arguments, call);
    added = step_.latest();
  }
  const int64_t own_samples = added[0].samples;
  added.push_back({.samples = ends_sweep ? 1 : 0});
  added = distributed::add_up(std::move(added));
  Outcome outcome{added[0].samples, added.back().samples > 0, false, {added.begin(), added.end() - 1}};
  for (size_t i = 0; i < totals.size(); ++i)
    totals[i] = {totals[i].sum + added[i].sum, totals[i].samples + added[i].samples};
  step_.set_totals(totals);

  team_->after_minibatch(own_samples, outcome.samples);
  outcome.has_synchronized = outcome.samples > 0 && team_->is_between_blocks();
  if (outcome.samples == 0) team_->share_block();
  return outcome;
}

TrainStep::State Workers::settle() {
  if (!team_ || team_->sharing() == nullptr) return restored_;
  team_->share_block();
  TrainStep::State state;
  team_->sharing()->save(state);
  return state;
}

void Workers::restore(const TrainStep::State& state) {
  restored_ = state;
  team_.reset();
}

}  // namespace cntk::functions
