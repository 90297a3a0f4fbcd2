#include "distributed/model_sharing.h"

#include <algorithm>

#include "distributed/tensor_math.h"

namespace cntk::distributed {
namespace {

using Parameters = TrainStep::Parameters;

void average(TrainStep& step, Parameters which, int64_t own_samples) {
  const auto weight = static_cast<double>(own_samples);
  const double total = world().sum({weight})[0];
  if (total > 0) step.set_flat(which, world().sum(scaled(weight / total, step.flat(which))));
}

class ModelAveraging final : public ModelSharing {
 public:
  void begin(TrainStep& /*step*/) override {}
  void share(TrainStep& step, int64_t own_samples) override {
    average(step, Parameters::learned, own_samples);
    average(step, Parameters::assigned, own_samples);
  }
};

/// Takes the sum of the ranks' changes for a gradient, and descends along it with momentum.
class BlockMomentum final : public ModelSharing {
 public:
  explicit BlockMomentum(const Settings::BlockMomentum& settings) : settings_(settings) {}

  void begin(TrainStep& step) override {
    start_ = step.flat(Parameters::learned);
    if (!velocity_) velocity_ = Tensor::filled(start_.dtype(), start_.extents(), 0);
    if (velocity_->extents() != start_.extents() || velocity_->dtype() != start_.dtype())
      fail("the checkpoint's block momentum is that of another network");
  }

  void share(TrainStep& step, int64_t own_samples) override {
    const auto [momentum, rate, is_nesterov, resets_learner] = settings_;
    const Tensor change = world().sum(weighted_sum(1, start_, -1, step.flat(Parameters::learned)));
    velocity_ = weighted_sum(momentum, velocity_.value_or(change), (1 - momentum) * rate, change);
    start_ = weighted_sum(1, start_, is_nesterov ? -1 - momentum : -1, *velocity_);
    step.set_flat(Parameters::learned, start_);
    average(step, Parameters::assigned, own_samples);
    if (resets_learner) step.reset_learner();
  }

  void save(TrainStep::State& state) const override {
    if (velocity_) state[kName] = *velocity_;
  }
  void restore(const TrainStep::State& state) override {
    velocity_ = state.contains(kName) ? std::optional(state.at(kName)) : std::nullopt;
  }

 private:
  static constexpr const char* kName = "block momentum/velocity";

  Settings::BlockMomentum settings_;
  Tensor start_;  // of the block
  std::optional<Tensor> velocity_;
};

/// The ranks hold the parameters between them. Each adds its changes when it likes, and takes what is there.
class ParameterServer final : public ModelSharing {
 public:
  explicit ParameterServer(const Settings::Easing& easing) : easing_(easing) {}

  void begin(TrainStep& step) override {
    taken_ = step.flat(Parameters::learned);
    server_.emplace(world(), taken_.dtype(), taken_.size());
    if (world().leads()) server_->fetch_and_add(taken_);
    world().meet();
  }

  void share(TrainStep& step, int64_t /*own_samples*/) override {
    const double share = std::clamp(eased_share(), 0.0, 1.0);
    ++exchanges_;
    exchange(step, weighted_sum(share, step.flat(Parameters::learned), -share, taken_));
  }

  void end(TrainStep& step) override {
    world().meet();
    exchange(step, scaled(0, taken_));
    average(step, Parameters::assigned, 1);
    if (server_) server_->close();
    server_.reset();
  }

  bool is_synchronous() const override { return false; }

  void save(TrainStep::State& state) const override { state[kName] = Tensor::of({exchanges_}); }
  void restore(const TrainStep::State& state) override {
    exchanges_ = state.contains(kName) ? state.at(kName).to_ints().at(0) : 0;
  }

 private:
  static constexpr const char* kName = "parameter server/exchanges";

  double eased_share() const {
    using Kind = Settings::Easing::Kind;
    const auto [kind, share, exchanges] = easing_;
    const int64_t stairs = exchanges_ / exchanges + 1;
    if (kind == Kind::staircase) return share * static_cast<double>(stairs);
    return kind == Kind::none ? 1
                              : share + (1 - share) * static_cast<double>(exchanges_) / static_cast<double>(exchanges);
  }

  void exchange(TrainStep& step, const Tensor& change) {
    if (server_) taken_ = weighted_sum(1, server_->fetch_and_add(change), 1, change);
    step.set_flat(Parameters::learned, taken_);
  }

  Settings::Easing easing_;
  std::optional<World::Server> server_;
  Tensor taken_;
  int64_t exchanges_ = 0;
};

}  // namespace

std::unique_ptr<ModelSharing> make_model_sharing(const Settings& settings) {
  switch (settings.method) {
    case Settings::Method::model_averaging:
      return std::make_unique<ModelAveraging>();
    case Settings::Method::block_momentum:
      return std::make_unique<BlockMomentum>(settings.block);
    case Settings::Method::asynchronous:
      return std::make_unique<ParameterServer>(settings.easing);
    default:
      return nullptr;
  }
}

}  // namespace cntk::distributed
