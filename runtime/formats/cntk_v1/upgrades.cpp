#include "formats/cntk_v1/upgrades.h"

#include <array>
#include <set>

#include "base/error.h"

namespace cntk::v1 {
namespace {

/// CNTK adds epsilon here, and again when it normalises, so we do too.
int deviations_to_variances(Network& network) {
  std::set<int> done;
  for (const NetworkNode& node : network.nodes) {
    if (node.operation != "BatchNormalization" || node.inputs.size() < 5) continue;
    Attributes& statistic = network.nodes[node.inputs[4]].attributes;
    if (!statistic.has("value") || !done.insert(node.inputs[4]).second) continue;
    const Tensor& stored = statistic.tensor("value");
    const Tensor variances = Tensor::copy_of(stored.data(), stored.dtype(), stored.extents(), DType::f64);
    for (double& value : std::span(variances.data<double>(), variances.size()))
      value = 1 / (value * value) + node.attributes.real("epsilon");
    statistic.set("value", variances.converted(stored.dtype()));
  }
  return static_cast<int>(done.size());
}

int minibatches_to_samples(Network& network) {
  constexpr uint64_t kAssumedMinibatch = 16;
  int changed = 0;
  for (NetworkNode& node : network.nodes) {
    if (!node.attributes.has("runCount")) continue;
    node.attributes.set("runCount", static_cast<int64_t>(node.attributes.integer("runCount") * kAssumedMinibatch));
    ++changed;
  }
  return changed;
}

int put_stack_weights_first(Network& network) {
  int changed = 0;
  for (NetworkNode& node : network.nodes) {
    if (node.operation != "OptimizedRNNStack" || node.inputs.size() != 2) continue;
    std::swap(node.inputs[0], node.inputs[1]);
    ++changed;
  }
  return changed;
}

struct Upgrade {
  int64_t version;
  std::string_view what;
  int (*apply)(Network& network);  ///< returns how many nodes it changed
};

constexpr std::array kUpgrades{
    Upgrade{13, "batch normalisation's inverse deviation became a variance", deviations_to_variances},
    Upgrade{13, "batch normalisation's count of minibatches became one of samples", minibatches_to_samples},
    Upgrade{14, "a recurrent stack's operands changed places", put_stack_weights_first},
    Upgrade{19, "batch normalisation gained its count of samples as an operand", add_sample_counts}};

}  // namespace

void upgrade(Network& network, int64_t version) {
  for (const Upgrade& step : kUpgrades) {
    const int changed = version < step.version ? step.apply(network) : 0;
    if (changed > 0) network.upgrades.push_back(format("version {}: {} (nodes: {})", step.version, step.what, changed));
  }
}

}  // namespace cntk::v1
