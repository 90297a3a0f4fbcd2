#include "sgd/fed_step.h"

#include "distributed/world.h"

namespace cntk::sgd {
namespace {

std::vector<int> joined(std::vector<int> first, const std::vector<int>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace

FedStep::FedStep(const Network& network, const Criteria& criteria, const loader::ReaderSettings& reader,
                 const std::optional<Learning>& learning, Tracer tracer, Machine& machine, Log& log)
    : log_(&log),
      tracer_(std::move(tracer)),
      traced_(tracer_.attach(network, criteria.nodes)),
      device_(machine.open(network, log)),
      feeder_(reader, network, joined(criteria.nodes, traced_), machine.threads()),
      step_(network, *device_, options_for(network, criteria, reader, learning, machine)) {}

StepOptions FedStep::options_for(const Network& network, const Criteria& criteria, const loader::ReaderSettings& reader,
                                 const std::optional<Learning>& learning, const Machine& machine) const {
  StepOptions options{.criteria = criteria.nodes,
                      .training = learning.has_value(),
                      .sparse_inputs = feeder_.sparse_inputs(),
                      .carries_state = reader.truncation() > 0,
                      .precision = machine.precision(),
                      .threads = machine.threads(),
                      .watched = traced_};
  if (learning) {
    Learner learner = learning->learner;
    learner.looked_up = looked_up_in(network, options.sparse_inputs);
    options.rule = update_rule(std::move(learner));
    options.seed = learning->seed;
    options.rank = distributed::world().rank();
  }
  return options;
}

void FedStep::run(const loader::Minibatch& minibatch, const StepSettings& settings) {
  step_.run({feeder_.views(minibatch, step_.inputs()), minibatch.continues}, settings);
  const Tracer::Fetch gradient_of = [this](size_t index) { return step_.watched_gradient(index); };
  tracer_.log([this](size_t index) { return step_.watched(index); }, settings.learner.empty() ? nullptr : gradient_of,
              *log_);
}

}  // namespace cntk::sgd
