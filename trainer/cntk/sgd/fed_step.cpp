#include "sgd/fed_step.h"

#include "distributed/world.h"
#include "modules/lowering.h"

namespace cntk::sgd {
namespace {

std::vector<int> joined(std::vector<int> first, const std::vector<int>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

StepOptions options_for(const loader::ReaderSettings& reader, const std::optional<FedStep::Learning>& learning,
                        const Machine& machine) {
  return {.rule = learning ? update_rule(learning->learner) : nullptr,
          .carries_state = reader.truncation() > 0,
          .precision = machine.precision(),
          .recomputes = learning && learning->recomputes,
          .seed = learning ? learning->seed : 0,
          .threads = machine.threads()};
}

}  // namespace

FedStep::FedStep(const Network& network, const Criteria& criteria, const loader::ReaderSettings& reader,
                 const std::optional<Learning>& learning, Tracer tracer, Machine& machine, Log& log)
    : log_(&log),
      tracer_(std::move(tracer)),
      traced_(tracer_.attach(network, criteria.nodes)),
      device_(machine.open(network, log)),
      feeder_(reader, network, joined(criteria.nodes, traced_), machine.threads()),
      step_(module_of(network, criteria, learning.has_value()), *device_, options_for(reader, learning, machine)) {}

TrainingModule FedStep::module_of(const Network& network, const Criteria& criteria, bool learns) const {
  return lower_to_module(network, {.criteria = criteria.nodes,
                                   .outputs = traced_,
                                   .training = learns,
                                   .sparse_inputs = feeder_.sparse_inputs(),
                                   .rank = learns ? distributed::world().rank() : 0});
}

void FedStep::run(const loader::Minibatch& minibatch, const StepSettings& settings) {
  step_.run({feeder_.views(minibatch, step_.inputs()), minibatch.continues}, settings);
  const Tracer::Fetch gradient_of = [this](size_t index) { return step_.watched_gradient(index); };
  tracer_.log([this](size_t index) { return step_.watched(index); }, settings.learner.empty() ? nullptr : gradient_of,
              *log_);
}

}  // namespace cntk::sgd
