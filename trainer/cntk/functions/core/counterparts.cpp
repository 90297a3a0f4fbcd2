#include "functions/counterparts.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <set>

#include "api/devices.h"
#include "api/load.h"
#include "base/error.h"
#include "converter/trial.h"
#include "formats/cntk/recurrence.h"
#include "functions/networks.h"

namespace cntk::functions {
namespace {

using Kind = Variable::Kind;
using Nodes = std::vector<int>;
/// Nodes of the own graph, with their counterparts.
using Pairing = std::map<int, int>;

bool has_same_nodes(const Flattened& a, const Flattened& b) {
  const auto is_alike = [](const NetworkNode& first, const NetworkNode& second) {
    return first.operation == second.operation && first.inputs == second.inputs &&
           first.attributes.flag("learnable") == second.attributes.flag("learnable");
  };
  return std::ranges::equal(a.network.nodes, b.network.nodes, is_alike);
}

/// In the order in which the data meets them, which does not depend on the order of a sum's terms.
Nodes leaves_as_used(const Flattened& graph) {
  const std::vector<NetworkNode>& nodes = graph.network.nodes;
  std::vector<bool> is_taken(nodes.size());
  std::vector<bool> is_fed(nodes.size());
  Nodes leaves;
  const auto take = [&](int first) {
    for (Nodes pending{first}; !pending.empty();) {
      const int node = pending.back();
      pending.pop_back();
      if (is_taken[node] || (is_fed[node] && !nodes[node].inputs.empty())) continue;
      is_taken[node] = true;
      if (nodes[node].inputs.empty()) leaves.push_back(node);
      pending.insert(pending.end(), nodes[node].inputs.rbegin(), nodes[node].inputs.rend());
    }
  };
  for (const Nodes& group : strongly_connected_groups(graph.network, graph.network.roots)) {
    const NetworkNode& first = nodes[group[0]];
    if (group.size() == 1 && first.operation != "Input" &&
        std::ranges::none_of(first.inputs, [&](int input) { return is_fed[input]; }))
      continue;
    for (const int member : group) is_fed[member] = true;
    for (const int member : group) std::ranges::for_each(nodes[member].inputs, take);
  }
  std::ranges::for_each(graph.network.roots, take);
  return leaves;
}

/// In the order of Python's `parameters`.
Nodes leaves_as_listed(const Flattened& graph) {
  VariableList roots;
  for (const int root : graph.network.roots) roots.push_back(graph.variables[root]);
  Nodes leaves;
  for (const VariablePtr& leaf : leaves_behind(roots, true)) {
    if (graph.node_of(*leaf) >= 0) leaves.push_back(graph.node_of(*leaf));
  }
  return leaves;
}

/// For each node, the name of the nearest block that comes after it, such as one of a cell's stabilisers.
std::vector<std::string> nearest_block_names(const Network& network) {
  std::vector<std::string> names(network.nodes.size());
  std::deque<int> pending;
  for (int node = 0; node < std::ssize(names); ++node) {
    if (network.nodes[node].attributes.has("block")) names[node] = network.nodes[node].name;
    if (!names[node].empty()) pending.push_back(node);
  }
  for (; !pending.empty(); pending.pop_front()) {
    for (const int input : network.nodes[pending.front()].inputs) {
      if (!names[input].empty()) continue;
      names[input] = names[pending.front()];
      pending.push_back(input);
    }
  }
  return names;
}

/// How much must agree between counterparts, besides their kind and shape.
enum class Naming : uint8_t { block_and_own, own, none };

/// A V1 file gives a scalar an axis.
Ints plain_shape(const Variable& leaf) {
  Ints shape = leaf.type.shape.value_or(Ints{});
  std::erase(shape, 1);
  return shape;
}

using Groups = std::map<std::pair<Kind, std::string>, Nodes>;

Groups grouped(const Flattened& graph, const Nodes& leaves, Naming naming) {
  const std::vector<std::string> blocks = nearest_block_names(graph.network);
  Groups groups;
  for (const int node : leaves) {
    const Variable& leaf = *graph.variables[node];
    // A lone number without a name is part of a formula.
    if (leaf.kind == Kind::constant && leaf.name.empty() && plain_shape(leaf).empty()) continue;
    const bool names_block = naming == Naming::block_and_own && leaf.kind == Kind::parameter;
    const std::string key = format("{} {} {}", to_string(plain_shape(leaf)), naming == Naming::none ? "" : leaf.name,
                                   names_block ? blocks[node] : "");
    groups[{leaf.has_value() ? leaf.kind : Kind::input, key}].push_back(node);
  }
  return groups;
}

/// Empty if a parameter or an input has no counterpart. The saved graph may have more inputs, for its criteria.
std::optional<Pairing> paired(const Groups& own, const Groups& saved) {
  Pairing pairs;
  for (const auto& [key, nodes] : own) {
    const Nodes others = saved.contains(key) ? saved.at(key) : Nodes{};
    const bool fits = key.first == Kind::input ? others.size() >= nodes.size() : others.size() == nodes.size();
    if (!fits && key.first != Kind::constant) return std::nullopt;
    for (size_t i = 0; fits && i < nodes.size(); ++i) pairs[nodes[i]] = others[i];
  }
  return pairs;
}

bool are_close(const std::vector<double>& a, const std::vector<double>& b) {
  constexpr double kTolerance = 1e-3;
  double scale = 0;
  for (const double number : b) scale = std::isfinite(number) ? std::max(scale, std::abs(number)) : scale;
  return std::ranges::equal(a, b, [&](double first, double second) {
    return first == second || std::abs(first - second) <= kTolerance * scale ||
           (std::isnan(first) && std::isnan(second));
  });
}

/// Scores the saved graph once, and the own one with any pairing's values.
class Trial {
 public:
  /// Fails if the graph can't be scored, or gives random numbers.
  explicit Trial(Network saved) : saved_(std::move(saved)) {
    for (int node = 0; node < std::ssize(saved_.nodes); ++node) name_if_input(saved_.nodes[node], node);
    const std::shared_ptr<const Model> model = compiled(saved_);
    if (model->description().call_counter >= 0) fail("it is random");
    constexpr int64_t kFrames = 5;
    try {
      expected_ = scores(model, samples_ = converter::seeded_samples(model->description(), {kFrames}, false));
    } catch (const Error&) {
      expected_ = scores(model, samples_ = converter::seeded_samples(model->description(), {kFrames}, true));
    }
  }

  /// Whether each output is one of the saved graph's.
  bool proves(Network own, const Pairing& pairs) const {
    for (const auto& [node, other] : pairs) {
      Attributes& attributes = own.nodes[node].attributes;
      name_if_input(own.nodes[node], other);
      if (attributes.has("value"))
        attributes.set("value",
                       saved_.nodes[other].attributes.tensor("value").reshaped(attributes.tensor("value").extents()));
    }
    return std::ranges::all_of(scores(compiled(own), samples_), [&](const std::vector<double>& found) {
      return std::ranges::any_of(expected_,
                                 [&](const std::vector<double>& wanted) { return are_close(found, wanted); });
    });
  }

 private:
  using Scores = std::vector<std::vector<double>>;

  static void name_if_input(NetworkNode& node, int number) {
    if (node.operation == "Input") node.uid = node.name = format("input {}", number);
  }

  static std::shared_ptr<const Model> compiled(Network network) {
    network.tags["output"] = network.roots;
    return compile_model({.network = std::move(network)}, open_device("cpu"), {});
  }

  static Scores scores(const std::shared_ptr<const Model>& model, const converter::Samples& samples) {
    Session session(model, 0, false);
    std::vector<std::string> names;
    for (const Port& port : model->description().outputs) names.push_back(port.name);
    return converter::results_of(session, samples, names);
  }

  Network saved_;
  converter::Samples samples_;
  Scores expected_;
};

Pairing proved_pairing(const Flattened& own, const Flattened& saved) {
  std::vector<Pairing> candidates;
  size_t named = 0;
  for (const Naming naming : {Naming::block_and_own, Naming::own, Naming::none}) {
    named = candidates.size();
    for (const auto order : {leaves_as_used, leaves_as_listed}) {
      const std::optional<Pairing> pairs =
          paired(grouped(own, order(own), naming), grouped(saved, order(saved), naming));
      if (pairs && std::ranges::count(candidates, *pairs) == 0) candidates.push_back(*pairs);
    }
  }
  if (candidates.empty()) fail("a parameter or an input has no counterpart of its shape in the saved model");
  try {
    const Trial trial(saved.network);
    const auto proved =
        std::ranges::find_if(candidates, [&](const Pairing& pairs) { return trial.proves(own.network, pairs); });
    if (proved != candidates.end()) return *proved;
  } catch (const Error& error) {
    // Names and both orders leave no choice.
    if (named == 1) return candidates[0];
    fail("the saved model is built in another way, and can't be scored to find which weight is which: {}",
         error.what());
  }
  fail("the saved model is another: with its weights, this one gives other results");
}

}  // namespace

Substitutions counterparts(const FunctionPtr& own, const FunctionPtr& saved) {
  const Flattened own_graph(own->outputs(), Flattened::Use::file);
  const Flattened saved_graph(saved->outputs(), Flattened::Use::file);
  const auto parameters = [](const Flattened& graph) {
    return std::ranges::count(graph.variables, Kind::parameter, [](const VariablePtr& each) { return each->kind; });
  };
  if (parameters(own_graph) != parameters(saved_graph))
    fail("the saved model has {} parameters, but this one has {}", parameters(saved_graph), parameters(own_graph));

  Pairing pairs;
  if (has_same_nodes(own_graph, saved_graph)) {
    for (int node = 0; node < std::ssize(own_graph.variables); ++node) pairs[node] = node;
  } else {
    pairs = proved_pairing(own_graph, saved_graph);
  }
  Substitutions leaves;
  for (const auto& [node, other] : pairs) {
    const VariablePtr& leaf = own_graph.variables[node];
    const VariablePtr& counterpart = saved_graph.variables[other];
    if (!leaf->has_value()) continue;
    if (plain_shape(*leaf) != plain_shape(*counterpart)) {
      fail("{} has the shape {}, but its counterpart {} in the saved model has {}", leaf->shown(),
           to_string(leaf->value().extents()), counterpart->shown(), to_string(counterpart->value().extents()));
    }
    leaves.emplace_back(leaf, counterpart);
  }
  return leaves;
}

}  // namespace cntk::functions
