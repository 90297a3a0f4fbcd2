#include "distributed/team.h"

#include <algorithm>

#include "distributed/quantizer.h"

namespace cntk::distributed {
namespace {

using Method = Settings::Method;

int64_t at_epoch(const Ints& schedule, int64_t epoch) { return schedule.at(std::min(epoch, std::ssize(schedule) - 1)); }

/// It keeps its transport alive, as a step may outlive its team.
std::shared_ptr<Exchange> exchange_over(const std::shared_ptr<Transport>& transport, const GradientFormat& format,
                                        const Device& device) {
  const auto both = std::make_shared<std::pair<std::shared_ptr<Transport>, std::shared_ptr<Exchange>>>(
      transport, make_exchange(*transport, format, device));
  return {both, both->second.get()};
}

}  // namespace

Team::Team(Settings settings, std::function<TrainStep&()> step, const Device& device)
    : settings_(std::move(settings)),
      step_(std::move(step)),
      device_(device),
      sharing_(make_model_sharing(settings_)) {}

std::optional<std::string> Team::enter(int64_t epoch) {
  const bool works = settings_.method != Method::none && epoch >= settings_.first_epoch;
  std::optional<GradientFormat> format;
  if (works && !sharing_ && world().is_joined()) {
    format = settings_.gradients;
    format->bits = static_cast<int>(at_epoch(settings_.bits, epoch));
  }
  if (sharing_) block_samples_ = at_epoch(settings_.block_samples, epoch);
  if (works == is_working_ && format == format_) return std::nullopt;

  if (format && !transport_) transport_ = open_transport(device_);
  if (format != format_) {
    TrainStep::State before = state();
    step_().set_exchange(format ? exchange_over(transport_, *format, device_) : nullptr);
    restore(std::move(before));
  }
  // A GPU does not give the same bits twice, so ranks that have each trained alone differ a little.
  if (!std::exchange(is_working_, works)) follow_leader();
  format_ = format;
  return works ? std::optional(description()) : std::nullopt;
}

std::string Team::description() const {
  constexpr std::array kNames{"", "DataParallelSGD", "ModelAveragingSGD", "BlockMomentumSGD", "DataParallelASGD"};
  const std::string method = format("{} on {} rank{}", kNames.at(static_cast<size_t>(settings_.method)), world().size(),
                                    world().size() == 1 ? "" : "s");
  if (!format_) return format("{}, which share their models every {} samples.", method, block_samples_);
  const std::string gradients = format_->bits <= Quantizer::kMostBits ? format("{}-bit", format_->bits)
                                : format_->in_half                    ? "float16"
                                                                      : "exact";
  return format("{}, with {} gradients{} over {}.", method, gradients,
                format_->is_late ? " that come a step late," : "", transport_->description());
}

void Team::follow_leader() {
  for (const TrainStep::Parameters which : {TrainStep::Parameters::learned, TrainStep::Parameters::assigned}) {
    const Tensor parameters = step_().flat(which);
    world().broadcast(parameters);
    step_().set_flat(which, parameters);
  }
  TrainStep::State state = step_().state();
  for (auto& [name, tensor] : state) {
    // Each has sequences of its own.
    if (name.starts_with("carried/")) continue;
    tensor = Tensor::copy_of(tensor.data(), tensor.dtype(), tensor.extents(), tensor.dtype());
    world().broadcast(tensor);
  }
  step_().restore(state);
}

void Team::begin() {
  if (is_working_ && sharing_) sharing_->begin(step_());
}

void Team::share_block() {
  if (std::exchange(samples_, 0) > 0) sharing_->share(step_(), std::exchange(own_samples_, 0));
}

bool Team::after_minibatch(int64_t own_samples, int64_t samples) {
  // Ranks that don't otherwise wait for each other should seldom have to.
  constexpr int64_t kMinibatchesInStep = 16;
  constexpr int64_t kMinibatchesApart = 256;
  bool is_in_step = shares_gradients();
  if (is_working_ && sharing_) {
    own_samples_ += own_samples;
    samples_ += samples;
    is_in_step = samples_ >= block_samples_ && sharing_->is_synchronous();
    if (samples_ >= block_samples_) share_block();
  }
  if (!world().is_joined()) return true;
  if (++minibatches_ < (is_in_step ? kMinibatchesInStep : kMinibatchesApart)) return false;
  minibatches_ = 0;
  return true;
}

std::vector<Total> Team::settle() {
  if (!world().is_joined()) return step_().totals();
  if (shares_gradients()) {
    // Each rank has normalised its own shares.
    const Tensor statistics = step_().flat(TrainStep::Parameters::assigned);
    world().broadcast(statistics);
    step_().set_flat(TrainStep::Parameters::assigned, statistics);
    return step_().totals();
  }
  if (!is_working_) {
    follow_leader();
    return step_().totals();
  }
  share_block();
  sharing_->end(step_());
  const std::vector<Total> totals = add_up(step_().totals());
  world().leads() ? step_().set_totals(totals) : step_().reset_totals();
  return totals;
}

TrainStep::State Team::state() {
  TrainStep::State state = step_().state();
  merge_unsent(state);
  if (sharing_) sharing_->save(state);
  return state;
}

void Team::restore(TrainStep::State state) {
  share_out_unsent(state);
  step_().restore(state);
  if (!sharing_) return;
  sharing_->restore(state);
  if (is_working_ && !world().leads()) step_().reset_totals();
}

std::vector<Total> add_up(std::vector<Total> totals) {
  std::vector<double> numbers;
  for (const auto& [sum, samples] : totals) numbers.insert(numbers.end(), {sum, static_cast<double>(samples)});
  numbers = world().sum(numbers);
  for (size_t i = 0; i < totals.size(); ++i) totals[i] = {numbers[2 * i], static_cast<int64_t>(numbers[2 * i + 1])};
  return totals;
}

}  // namespace cntk::distributed
