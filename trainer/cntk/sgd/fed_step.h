#pragma once

#include "learners/learner.h"
#include "modules/parameters.h"
#include "sgd/criteria.h"
#include "sgd/feeder.h"
#include "sgd/machine.h"
#include "sgd/tracer.h"

namespace cntk::sgd {

/// A compiled step, with the reader that feeds it.
class FedStep {
 public:
  /// What makes a step learn. Without it, the step only adds up the criteria.
  struct Learning {
    Learner learner;
    int64_t seed = 0;
    bool recomputes = false;
  };

  FedStep(const Network& network, const Criteria& criteria, const loader::ReaderSettings& reader,
          const std::optional<Learning>& learning, Tracer tracer, Machine& machine, Log& log);

  void run(const loader::Minibatch& minibatch, const StepSettings& settings = {});

  Feeder& feeder() { return feeder_; }
  const Device& device() const { return *device_; }
  TrainStep& step() { return step_; }

 private:
  TrainingModule module_of(const Network& network, const Criteria& criteria, bool learns) const;

  Log* log_;
  Tracer tracer_;
  std::vector<int> traced_;
  std::unique_ptr<Device> device_;
  Feeder feeder_;
  TrainStep step_;
};

}  // namespace cntk::sgd
