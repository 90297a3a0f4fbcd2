#include "sgd/statistics.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "converter/network_edits.h"
#include "sgd/models.h"
#include "sgd/scorer.h"

namespace cntk::sgd {
namespace {

/// Means and variances, by Welford's method.
class Moments {
 public:
  explicit Moments(int64_t size) : counts_(size), means_(size), squares_(size) {}

  /// The elements go to the means in turn, `run` of them to each.
  void add(const TensorView& view, int64_t run) {
    const Tensor values = Tensor::copy_of(view.values, view.dtype, {element_count(view.shape)}, DType::f64);
    for (int64_t i = 0, at = 0; i < values.size(); i += run, at = at + 1 == std::ssize(means_) ? 0 : at + 1) {
      for (const double value : std::span(values.data<double>() + i, run)) {
        const double deviation = value - means_[at];
        means_[at] += deviation / ++counts_[at];
        squares_[at] += deviation * (value - means_[at]);
      }
    }
  }

  const std::vector<double>& means() const { return means_; }
  /// `lost` is 1 for the unbiased estimate.
  std::vector<double> variances(double lost) const {
    std::vector<double> all = squares_;
    for (double& sum : all) sum /= std::max(counts_[0] - lost, 1.0);
    return all;
  }

 private:
  std::vector<double> counts_, means_, squares_;
};

bool is_pending(const NetworkNode& node) { return node.operation == "Mean" || node.operation == "InvStdDev"; }

/// The statistics whose operands need no other.
std::vector<int> next_statistics(const Network& network) {
  std::vector<int> ready;
  for (int node = 0; node < std::ssize(network.nodes); ++node) {
    if (!is_pending(network.nodes[node])) continue;
    const std::vector<int> behind = converter::in_order(network, network.nodes[node].inputs);
    if (std::ranges::none_of(behind, [&](int other) { return is_pending(network.nodes[other]); }))
      ready.push_back(node);
  }
  return ready;
}

std::vector<int> operands_of(const Network& network, const std::vector<int>& nodes) {
  std::vector<int> operands;
  for (const int node : nodes) operands.push_back(network.nodes[node].inputs.at(0));
  return operands;
}

Extents sample_of(const Port& port) {
  Extents extents;
  for (const Dim& dim : axes_of(port.type.shape, port.layout == Layout::tensor ? 0 : 1))
    extents.push_back(dim.constant());
  return extents;
}

void make_constant(NetworkNode& node, const Port& operand, const std::vector<double>& values) {
  const DType type = operand.type.dtype;
  node.operation = "Parameter";
  node.inputs.clear();
  node.attributes = {{"value", Tensor::copy_of(values.data(), DType::f64, sample_of(operand), type)},
                     {"dtype", type},
                     {"learnable", 0}};
}

std::vector<double> inverse_deviations(const Moments& moments) {
  constexpr double kSmallestVariance = 1e-10;
  std::vector<double> all = moments.variances(0);
  for (double& variance : all) variance = 1 / std::sqrt(std::max(variance, kSmallestVariance));
  return all;
}

void set_values(NetworkNode& parameter, const std::vector<double>& values) {
  const Tensor& old = parameter.attributes.tensor("value");
  if (old.size() != std::ssize(values)) fail("{} should have {} values", quote(parameter.shown_name()), values.size());
  parameter.attributes.set("value", Tensor::copy_of(values.data(), DType::f64, old.extents(), old.dtype()));
}

}  // namespace

void precompute(Network& network, const loader::ReaderSettings& reader, const loader::Stretch& stretch,
                Machine& machine, Log& log) {
  for (std::vector<int> nodes; !(nodes = next_statistics(network)).empty();) {
    log.line(format("Precomputing --> {} PreCompute nodes found.", nodes.size()));
    const std::vector<int> operands = operands_of(network, nodes);
    Feeder feeder(reader, network, operands, machine.threads());
    Scorer scorer(network, operands, machine, log);
    std::vector<Moments> moments;
    for (size_t i = 0; i < nodes.size(); ++i) moments.emplace_back(element_count(sample_of(scorer.port(i))));

    loader::Prefetcher minibatches = feeder.read({}, stretch);
    while (const loader::Minibatch* minibatch = minibatches.next()) {
      scorer.run(feeder, *minibatch);
      for (size_t i = 0; i < nodes.size(); ++i) moments[i].add(scorer.value(i), 1);
      log.show_progress("Precomputing", fraction_done(*minibatch, stretch));
    }
    for (size_t i = 0; i < nodes.size(); ++i) {
      NetworkNode& node = network.nodes[nodes[i]];
      make_constant(node, scorer.port(i),
                    node.operation == "Mean" ? moments[i].means() : inverse_deviations(moments[i]));
    }
    log.line("Precomputing --> Completed.");
  }
}

void assume_precomputed(Network& network) {
  for (std::vector<int> nodes; !(nodes = next_statistics(network)).empty();) {
    const std::vector<Port> ports = graph_of(network, operands_of(network, nodes)).outputs;
    for (size_t i = 0; i < nodes.size(); ++i)
      make_constant(network.nodes[nodes[i]], ports[i], std::vector<double>(element_count(sample_of(ports[i])), 1));
  }
}

void measure_batch_normalizations(Network& network, const std::vector<int>& nodes, const loader::ReaderSettings& reader,
                                  int64_t minibatch_size, int64_t minibatches, Machine& machine, Log& log) {
  enum Operand : size_t { kInput, kMean = 3, kVariance, kCount };
  std::vector<int> layers = converter::in_order(network, nodes);
  std::erase_if(layers, [&](int node) { return network.nodes[node].operation != "BatchNormalization"; });
  if (layers.empty()) fail("the model has no batch normalisation to measure");

  Feeder feeder(reader, network, layers, machine.threads());
  loader::Prefetcher data = feeder.read({}, {minibatch_size});
  for (const int layer : layers) {
    const NetworkNode& node = network.nodes[layer];
    log.line("Estimating Statistics --> " + node.shown_name());
    const auto operand = [&](Operand position) -> NetworkNode& { return network.nodes[node.inputs.at(position)]; };
    Scorer scorer(network, {node.inputs[kInput]}, machine, log);
    const int64_t channels = operand(kMean).attributes.tensor("value").size();
    const int64_t run = node.attributes.flag("channelsLast") ? 1 : element_count(sample_of(scorer.port(0))) / channels;
    Moments moments(channels);
    int64_t samples = 0;
    for (int64_t i = 0; i < minibatches; ++i) {
      const loader::Minibatch* minibatch = data.next();
      if (minibatch == nullptr) break;
      scorer.run(feeder, *minibatch);
      const TensorView values = scorer.value(0);
      moments.add(values, run);
      samples += values.shape[0];
    }
    set_values(operand(kMean), moments.means());
    set_values(operand(kVariance), moments.variances(1));
    set_values(operand(kCount), {static_cast<double>(samples)});
  }
}

}  // namespace cntk::sgd
