#include "training/workers.h"

#include "api/devices.h"
#include "distributed/team.h"

namespace cntk::functions {
namespace {

using distributed::world;

/// It keeps alive what it travels by, as a step may outlive its trainer.
std::shared_ptr<Exchange> open_exchange(const distributed::Settings& settings, const std::string& device_name) {
  struct Parts {
    std::unique_ptr<Device> device;
    std::unique_ptr<distributed::Transport> transport;
    std::shared_ptr<Exchange> exchange;
  };
  distributed::GradientFormat format = settings.gradients;
  format.bits = static_cast<int>(settings.bits.at(0));
  const auto parts = std::make_shared<Parts>(Parts{open_device(device_name)});
  parts->transport = distributed::open_transport(*parts->device);
  parts->exchange = make_exchange(*parts->transport, format);
  return {parts, parts->exchange.get()};
}

}  // namespace

Workers::Workers(Distribution distribution, VariableList parameters, LinkedStep& step)
    : distribution_(std::move(distribution)),
      parameters_(std::move(parameters)),
      step_(step),
      sharing_(make_model_sharing(distribution_.settings)) {}

void Workers::begin(const Arguments& arguments, const LinkedStep::Call& call) {
  for (const VariablePtr& parameter : parameters_) {
    const Tensor own = parameter->value();
    const Tensor leaders = Tensor::copy_of(own.data(), own.dtype(), own.extents(), own.dtype());
    world().broadcast(leaders);
    parameter->set_value(leaders);
  }
  if (sharing_) {
    step_.prepare(arguments, call);
    step_.change([&](TrainStep& step) { sharing_->begin(step); });
  } else if (world().is_joined() && !exchange_) {
    exchange_ = open_exchange(distribution_.settings, call.device);
  }
  has_begun_ = true;
}

Workers::Outcome Workers::run(Arguments& arguments, bool ends_sweep, LinkedStep::Call call) {
  if (!has_begun_) begin(arguments, call);
  return sharing_ ? share_models(arguments, ends_sweep, call) : share_gradients(arguments, ends_sweep, call);
}

Workers::Outcome Workers::share_gradients(Arguments& arguments, bool ends_sweep, LinkedStep::Call& call) {
  const std::vector<double> votes = world().sum({arguments.empty() ? 0.0 : 1.0, ends_sweep ? 1.0 : 0.0});
  if (votes[0] == 0) return {};
  call.exchange = exchange_;
  return {step_.run(arguments, call), votes[1] > 0, world().size() > 1};
}

Workers::Outcome Workers::share_models(Arguments& arguments, bool ends_sweep, const LinkedStep::Call& call) {
  std::vector<Total> totals = step_.totals();
  std::vector<Total> added(totals.size());
  if (!arguments.empty()) {
    own_samples_ += step_.run(arguments, call);
    added = step_.latest();
  }
  added.push_back({.samples = ends_sweep ? 1 : 0});
  added = distributed::add_up(std::move(added));
  Outcome outcome{added[0].samples, added.back().samples > 0, false, {added.begin(), added.end() - 1}};
  for (size_t i = 0; i < totals.size(); ++i)
    totals[i] = {totals[i].sum + added[i].sum, totals[i].samples + added[i].samples};
  step_.set_totals(totals);

  samples_ += outcome.samples;
  outcome.has_synchronized = samples_ >= distribution_.settings.block_samples.at(0);
  if (outcome.has_synchronized || outcome.samples == 0) end_block();
  return outcome;
}

void Workers::end_block() {
  if (std::exchange(samples_, 0) == 0) return;
  step_.change([&](TrainStep& step) { sharing_->share(step, std::exchange(own_samples_, 0)); });
}

TrainStep::State Workers::settle() {
  TrainStep::State state;
  if (!sharing_) return state;
  end_block();
  sharing_->save(state);
  return state;
}

void Workers::restore(const TrainStep::State& state) {
  if (sharing_) sharing_->restore(state);
  has_begun_ = false;
  samples_ = own_samples_ = 0;
}

}  // namespace cntk::functions
