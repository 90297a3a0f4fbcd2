#pragma once

#include "learners/learner.h"
#include "loop/criteria.h"
#include "loop/feeder.h"
#include "loop/machine.h"
#include "loop/tracer.h"

namespace cntk::loop {

/// A compiled step, with the reader that feeds it.
class FedStep {
 public:
  /// What makes a step learn. Without it, the step only adds up the criteria.
  struct Learning {
    Learner learner;
    int64_t seed = 0;
  };

  FedStep(const Network& network, const Criteria& criteria, const feeding::ReaderSettings& reader,
          const std::optional<Learning>& learning, Tracer tracer, Machine& machine, Log& log);

  void run(const feeding::Minibatch& minibatch, const StepSettings& settings = {});

  Feeder& feeder() { return feeder_; }
  const Device& device() const { return *device_; }
  Step& step() { return step_; }

 private:
  StepOptions options_for(const Network& network, const Criteria& criteria, const feeding::ReaderSettings& reader,
                          const std::optional<Learning>& learning, const Machine& machine) const;

  Log* log_;
  Tracer tracer_;
  std::vector<int> traced_;
  std::unique_ptr<Device> device_;
  Feeder feeder_;
  Step step_;
};

}  // namespace cntk::loop
