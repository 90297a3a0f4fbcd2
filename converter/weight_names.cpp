#include "converter/weight_names.h"

#include <set>

#include "base/error.h"
#include "converter/network_edits.h"

namespace cntk::converter {
namespace {

/// The parameters behind the end of a block, as far as the block goes.
std::set<int> parameters_inside(const Network& network, int block) {
  std::set<int> seen;
  std::set<int> parameters;
  for (std::vector<int> pending = network.nodes[block].inputs; !pending.empty();) {
    const int index = pending.back();
    const NetworkNode& node = network.nodes[index];
    pending.pop_back();
    if (node.operation == "Parameter") parameters.insert(index);
    if (node.in_block && seen.insert(index).second)
      pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
  }
  return parameters;
}

}  // namespace

std::map<int, std::string> weight_names(const Network& network) {
  std::map<int, std::string> names;
  std::map<std::string, int> uses;
  for (int i = 0; i < std::ssize(network.nodes); ++i) {
    if (network.nodes[i].operation == "Parameter") ++uses[network.nodes[i].name];
  }
  std::map<std::string, int> layers_of_kind;
  for (const int block : in_order(network, network.roots)) {
    const NetworkNode& layer = network.nodes[block];
    if (layer.in_block || !layer.attributes.has("block")) continue;
    std::set<int> own = parameters_inside(network, block);
    std::erase_if(own, [&](int parameter) { return names.contains(parameter); });
    if (own.empty()) continue;
    const std::string& kind = layer.attributes.text("block");
    const std::string numbered = format("{}{}", kind, ++layers_of_kind[kind]);
    for (const int parameter : own) {
      const NetworkNode& node = network.nodes[parameter];
      const bool is_plain = layer.name.empty() && !node.name.empty() && uses[node.name] == 1;
      names[parameter] =
          is_plain ? node.name : format("{}.{}", layer.name.empty() ? numbered : layer.name, node.shown_name());
    }
  }
  uses.clear();
  for (int i = 0; i < std::ssize(network.nodes); ++i) {
    if (network.nodes[i].operation == "Parameter")
      ++uses[names.try_emplace(i, network.nodes[i].shown_name()).first->second];
  }
  for (auto& [index, name] : names) {
    const NetworkNode& node = network.nodes[index];
    if (uses[name] > 1) name = name == node.name ? node.uid : format("{}.{}", name, node.uid);
  }
  return names;
}

}  // namespace cntk::converter
