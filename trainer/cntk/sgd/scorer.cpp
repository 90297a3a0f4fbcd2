#include "sgd/scorer.h"

#include "sgd/models.h"

namespace cntk::sgd {
namespace {

std::shared_ptr<const Model> compiled(const Network& network, const std::vector<int>& nodes, Machine& machine,
                                      Log& log) {
  ModelGraph graph = graph_of(network, nodes);
  std::unique_ptr<Device> device = machine.open(network, log);
  const DType precision = is_half(machine.precision()) ? machine.precision() : graph.precision;
  return std::make_shared<const Model>(std::move(graph), std::move(device), precision);
}

}  // namespace

Scorer::Scorer(const Network& network, const std::vector<int>& nodes, Machine& machine, Log& log)
    : session_(compiled(network, nodes, machine, log), machine.threads(), false) {}

void Scorer::run(Feeder& feeder, const loader::Minibatch& minibatch) {
  const std::vector<TensorView> inputs = feeder.views(minibatch, session_.model().description().inputs);
  for (size_t i = 0; i < inputs.size(); ++i) session_.set_input(i, inputs[i]);
  session_.run();
}

}  // namespace cntk::sgd
