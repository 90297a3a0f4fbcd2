#include "formats/cntk/network.h"

#include <algorithm>
#include <array>
#include <functional>

#include "base/ascii.h"
#include "base/error.h"
#include "base/text.h"

namespace cntk {
namespace {

constexpr std::string_view kFirstOutput = "_Output_0";

std::string_view function_uid(std::string_view uid) {
  return uid.ends_with(kFirstOutput) ? uid.substr(0, uid.size() - kFirstOutput.size()) : uid;
}

/// For each node, whether it is a source or is computed from one.
std::vector<bool> downstream_of(const Network& network, const std::function<bool(int)>& is_source) {
  std::vector<std::vector<int>> readers(network.nodes.size());
  std::vector<int> pending;
  for (int i = 0; i < std::ssize(network.nodes); ++i) {
    for (const int input : network.nodes[i].inputs) readers[input].push_back(i);
    if (is_source(i)) pending.push_back(i);
  }
  std::vector<bool> reached(network.nodes.size());
  while (!pending.empty()) {
    const int node = pending.back();
    pending.pop_back();
    if (reached[node]) continue;
    reached[node] = true;
    pending.insert(pending.end(), readers[node].begin(), readers[node].end());
  }
  return reached;
}

/// Narrows the choice, unless nothing would be left.
void prefer(std::vector<int>& nodes, const std::function<bool(int)>& is_better) {
  if (std::ranges::any_of(nodes, is_better)) std::erase_if(nodes, std::not_fn(is_better));
}

std::vector<int> nodes_called(const Network& network, std::string_view name) {
  std::vector<int> found;
  for (int i = 0; i < std::ssize(network.nodes); ++i) {
    const NetworkNode& node = network.nodes[i];
    if (function_uid(node.uid) == function_uid(name)) return {i};
    if (node.name == name && !name.empty()) found.push_back(i);
  }
  prefer(found, [&](int i) { return !network.nodes[i].in_block; });
  prefer(found, [&](int i) { return network.nodes[i].attributes.integer_or("output", 0) == 0; });
  prefer(found, [&](int i) { return std::ranges::count(network.roots, i) != 0; });
  return found;
}

std::vector<int> judged_values(const Network& network) {
  const auto downstream_of_operation = [&](std::string_view operation) {
    return downstream_of(network, [&](int i) {
      const NetworkNode& node = network.nodes[i];
      return node.operation == operation && node.attributes.integer_or("learnable", 1) != 0;
    });
  };
  const std::vector<bool> learned = downstream_of_operation("Parameter");
  const std::vector<bool> fed = downstream_of_operation("Input");
  std::vector<int> values;
  for (const NetworkNode& node : network.nodes) {
    if (node.in_block) continue;
    for (const int value : node.judged) {
      if (fed[value] && std::ranges::count(values, value) == 0) values.push_back(value);
    }
  }
  std::erase_if(values, [&](int i) { return network.nodes[i].operation == "Input"; });
  prefer(values, [&](int i) { return learned[i]; });
  return values;
}

}  // namespace

int Network::add_constant(const std::string& uid, DType dtype, Extents extents, double number) {
  const Attributes value{
      {"value", Tensor::filled(computed_as(dtype), std::move(extents), number)}, {"dtype", dtype}, {"learnable", 0}};
  nodes.push_back({.operation = "Parameter", .uid = uid, .attributes = value, .in_block = true});
  return static_cast<int>(nodes.size()) - 1;
}

int add_sample_counts(Network& network) {
  constexpr size_t kOperandsWithoutCount = 5;
  int added = 0;
  for (size_t i = 0; i < network.nodes.size(); ++i) {
    if (network.nodes[i].operation != "BatchNormalization" || network.nodes[i].inputs.size() != kOperandsWithoutCount)
      continue;
    const int count = network.add_constant(network.nodes[i].uid + ".run_sample_count", DType::f32, {1}, 0);
    network.nodes[i].inputs.push_back(count);
    ++added;
  }
  return added;
}

std::vector<bool> depends_on_criteria(const Network& network) {
  std::vector<bool> is_tagged(network.nodes.size());
  for (const char* tag : {"criterion", "evaluation"}) {
    for (const int node : network.tagged(tag)) is_tagged[node] = true;
  }
  return downstream_of(network, [&](int i) { return is_tagged[i] || !network.nodes[i].judged.empty(); });
}

bool is_criterion(std::string_view operation) {
  constexpr auto kCriteria = std::to_array<std::string_view>(
      {"BinaryCrossEntropy", "ClassBasedCrossEntropyWithSoftmax", "ClassificationError", "CrossEntropy",
       "CrossEntropyWithSoftmax", "DummyCriterion", "EditDistanceError", "ForwardBackward", "LambdaRank",
       "LatticeSequenceWithSoftmax", "Logistic", "MatrixL1Reg", "MatrixL2Reg", "NCEBasedCrossEntropyWithSoftmax",
       "NCELoss", "NDCG", "SequenceWithSoftmax", "SquaredError", "WeightedBinaryCrossEntropy"});
  return std::ranges::count(kCriteria, operation) != 0;
}

int find_node(const Network& network, std::string_view name) {
  std::vector<int> found = nodes_called(network, name);
  // V1 ignored case, and configs rely on that.
  const auto alike = std::ranges::find_if(network.nodes, [&](const NetworkNode& node) {
    return !name.empty() && std::ranges::equal(node.name, name, {}, ascii::to_lower, ascii::to_lower);
  });
  if (found.empty() && alike != network.nodes.end()) found = nodes_called(network, alike->name);
  if (found.size() == 1) return found[0];
  std::vector<std::string> names;
  if (found.empty()) {
    for (const NetworkNode& node : network.nodes) {
      if (!node.name.empty()) names.push_back(node.name);
      if (!node.in_block) names.push_back(node.uid);
    }
    fail("there is no node {}; the nearest names are {}", quote(name), nearest_names(name, names));
  }
  for (const int node : found) names.push_back(network.nodes[node].uid);
  fail("{} nodes are called {}; choose one by its uid: {}", found.size(), quote(name), join(names));
}

std::vector<int> default_outputs(const Network& network) {
  if (!network.tagged("output").empty()) return network.tagged("output");
  const std::vector<bool> judges = depends_on_criteria(network);
  std::vector<int> outputs;
  for (const int root : network.roots) {
    const std::string& operation = network.nodes[root].operation;
    const bool is_leaf = (operation == "Input" || operation == "Parameter") && network.roots.size() > 1;
    if (!judges[root] && !is_leaf && std::ranges::count(outputs, root) == 0) outputs.push_back(root);
  }
  if (outputs.empty()) outputs = judged_values(network);
  if (outputs.empty()) outputs = network.roots;
  if (outputs.empty()) fail("the model has no outputs; name the nodes to compute");
  return outputs;
}

std::string unique_name(const Network& network, int node) {
  const NetworkNode& own = network.nodes[node];
  const std::vector<int> found = nodes_called(network, own.name);
  return found.size() == 1 && found[0] == node ? own.name : own.uid;
}

}  // namespace cntk
