#include "modules/roles.h"

#include <algorithm>

#include "formats/cntk/recurrence.h"
#include "ops/elementwise.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

/// The rows of the nearest node that has any, looking back from `root`.
Dim samples_of(const Network& network, const Variables& variables, int root) {
  std::vector<int> nodes{root};
  std::set<int> seen{root};
  for (size_t next = 0; next < nodes.size(); ++next) {
    if (variables[nodes[next]].lead() != 0) return variables[nodes[next]].value.dim(0);
    for (const int input : network.nodes[nodes[next]].inputs) {
      if (seen.insert(input).second) nodes.push_back(input);
    }
  }
  return 1;
}

/// The nodes that `root` is computed from, and itself.
std::set<int> nodes_behind(const Network& network, int root) {
  std::set<int> nodes;
  for (const std::vector<int>& group : strongly_connected_groups(network, {root}))
    nodes.insert(group.begin(), group.end());
  return nodes;
}

void find_learnables(const Network& network, const ModuleRequest& request, TrainingModule& module) {
  std::set<int> normalizing, spared, looked_up, used_otherwise;
  for (const NetworkNode& node : network.nodes) {
    const bool looks_up = node.operation == "Times" &&
                          std::ranges::find_first_of(node.inputs, request.sparse_inputs) != node.inputs.end();
    (looks_up ? looked_up : used_otherwise).insert(node.inputs.begin(), node.inputs.end());
    if (!node.operation.ends_with("BatchNormalization") || node.inputs.empty()) continue;
    normalizing.insert(node.inputs.begin() + 1, node.inputs.end());
    if (node.attributes.flag("disableRegularization")) spared.insert(node.inputs.begin() + 1, node.inputs.end());
  }
  const std::set<int> reached = nodes_behind(network, request.criteria[0]);
  for (size_t i = 0; i < module.model.variables.size(); ++i) {
    const Module::Variable& variable = module.model.variables[i];
    const int node = variable.source;
    if (!reached.contains(node) || variable.output >= 0 || !is_learnable(network.nodes[node])) continue;
    module.learnables[i] = {.uid = variable.name,
                            .rate_multiplier = network.nodes[node].attributes.real_or("rate", 1),
                            .is_batch_normalization = normalizing.contains(node),
                            .is_regularized = !spared.contains(node),
                            .is_looked_up = looked_up.contains(node) && !used_otherwise.contains(node)};
  }
}

}  // namespace

bool is_learnable(const NetworkNode& parameter) {
  return parameter.attributes.flag("learnable") && parameter.attributes.real_or("rate", 1) != 0;
}

void add_criteria(const Network& network, const ModuleRequest& request, const Variables& variables,
                  TrainingModule& module) {
  for (const int node : request.criteria) {
    const bool covers_the_epoch = std::ranges::any_of(
        nodes_behind(network, node), [&](int part) { return network.nodes[part].operation == "EpochAccumulator"; });
    const Value& value = variables[node].value;
    const Value terms = is_real(value.dtype()) ? value : cast(value, computed_as(module.model.precision));
    const Value sum = reshape(reduce(flatten_from(terms, 0), "sum", {0}), {});
    label_new_nodes({sum}, network.nodes[node].shown_name());
    module.criteria.push_back(
        {module.model.add_output(sum), covers_the_epoch ? 0 : samples_of(network, variables, node)});
  }
  if (!request.criteria.empty()) find_learnables(network, request, module);
}

}  // namespace cntk
