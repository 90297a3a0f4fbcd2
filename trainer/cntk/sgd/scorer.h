#pragma once

#include "api/session.h"
#include "sgd/feeder.h"
#include "sgd/machine.h"

namespace cntk::sgd {

/// Computes some nodes of a network for one minibatch after another, as cntk-eval would.
class Scorer {
 public:
  Scorer(const Network& network, const std::vector<int>& nodes, Machine& machine, Log& log);

  void run(Feeder& feeder, const loader::Minibatch& minibatch);
  /// In the order of the nodes. A value is in host memory, until the next run.
  TensorView value(size_t index) { return session_.output(index); }
  const Port& port(size_t index) const { return session_.model().description().outputs[index]; }

 private:
  Session session_;
};

}  // namespace cntk::sgd
