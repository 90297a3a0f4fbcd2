#include "sgd/adaptation.h"

#include <algorithm>
#include <limits>

#include "base/text.h"
#include "converter/network_edits.h"
#include "sgd/models.h"

namespace cntk::sgd {
namespace {

int add(Network& network, std::string operation, std::vector<int> inputs) {
  network.nodes.push_back({std::move(operation), format("adaptation.{}", network.nodes.size()), "", std::move(inputs)});
  return static_cast<int>(network.nodes.size()) - 1;
}

/// A copy of `reference` that reads the network's inputs, and neither learns nor drops out. Gives its root.
int add_frozen(Network& network, const Network& reference) {
  std::vector<int> positions;
  const size_t first = network.nodes.size();
  for (NetworkNode node : reference.nodes) {
    positions.push_back(node.operation == "Input" ? find_node(network, node.uid)
                                                  : static_cast<int>(network.nodes.size()));
    if (node.operation == "Input") continue;
    node.uid = "reference." + node.uid;
    node.name.clear();
    if (node.operation == "Dropout") node.operation = "Pass";
    if (node.operation == "Parameter") node.attributes = node.attributes.with("learnable", 0).with("rate", 0.0);
    for (const char* name : {"normalizationTimeConstant", "blendTimeConstant"}) {
      if (node.operation == "BatchNormalization") node.attributes.set(name, std::numeric_limits<double>::infinity());
    }
    network.nodes.push_back(std::move(node));
  }
  for (size_t i = first; i < network.nodes.size(); ++i) {
    for (int& input : network.nodes[i].inputs) input = positions[input];
    network.nodes[i].judged.clear();
  }
  return positions[reference.roots.at(0)];
}

}  // namespace

Adaptation::Adaptation(const Config& command) : original_(command.at("origModelFileName").path()) {
  const Config sgd = command.section_or_empty("SGD");
  const std::optional<Setting> kind = sgd.find("adaptationRegType");
  if (!kind || kind->choice({"none", "KL", "KLReg"}) == 0) return;
  const Setting weight = sgd.at("adaptationRegWeight");
  weight_ = weight.number();
  if (weight_ < 0 || weight_ > 1) weight.reject("expected a number from 0 to 1");
  reference_ = command.at("refNodeName");
}

Network Adaptation::objective(Network network) const {
  if (!reference_ || weight_ == 0) return network;
  if (network.tagged("label").empty()) reference_->reject("the model has no node that is tagged as a label");
  const int labels = network.tagged("label")[0];
  const size_t own = network.nodes.size();
  const Network original = load_network(original_);
  const auto weighed = [&](int node, double weight) {
    const int factor = network.add_constant(format("adaptation.{}", network.nodes.size()), DType::f64, {}, weight);
    return add(network, "ElementTimes", {node, factor});
  };
  const int reference =
      weighed(add_frozen(network, converter::cut(original, nodes_named(original, reference_))), weight_);
  const int mixed = add(network, "Plus", {weighed(labels, 1 - weight_), reference});
  for (size_t i = 0; i < own; ++i) std::ranges::replace(network.nodes[i].inputs, labels, mixed);
  return network;
}

}  // namespace cntk::sgd
