#pragma once

#include <optional>
#include <string>
#include <vector>

#include <map>
#include "graph/attributes.h"

namespace cntk {

/// Values of an axis attribute that name no one static axis. Static axes count from 0, fastest-varying first.
namespace special_axis {
constexpr int64_t kAllStatic = 1000;
constexpr int64_t kAll = 1001;
constexpr int64_t kSequence = 1002;
constexpr int64_t kBatch = 1003;
constexpr int64_t kEnd = 1004;
}  // namespace special_axis

/// One value of a CNTK network. Operations, attributes and the order of operands are those of the V2 library, and
/// shapes in attributes are column-major, as CNTK wrote them. Three operations are our own:
///
///   Input      "shape", "dtype", "sparse", "batch", and "axis", the name of its sequence axis, if it has one
///   Parameter  "value" (row-major), "dtype", "learnable", and V1's "rate" multiplier
///   Foreign    "what": something that only its author's code can compute
///
/// An operation with several results is a node for each, told apart by "output".
struct NetworkNode {
  std::string operation;
  std::string uid;
  std::string name;
  std::vector<int> inputs;
  Attributes attributes;
  /// What the file says of the shape; only a recurrence needs to know it ahead.
  std::optional<Ints> shape_hint;
  bool in_block = false;
  /// For a criterion, what it compares.
  std::vector<int> judged;

  const std::string& shown_name() const { return name.empty() ? uid : name; }
};

/// A CNTK model as its file has it: recurrences are cycles through PastValue and FutureValue.
struct Network {
  std::vector<NetworkNode> nodes;
  std::vector<int> roots;
  /// V1's groups of nodes: "feature", "label", "criterion", "evaluation" and "output".
  std::map<std::string, std::vector<int>> tags;
  /// What reading has changed to bring the file up to date, a sentence each.
  std::vector<std::string> upgrades;

  std::vector<int> tagged(const std::string& tag) const {
    return tags.contains(tag) ? tags.at(tag) : std::vector<int>{};
  }
  /// Appends a fixed number.
  int add_constant(const std::string& uid, DType dtype, Extents extents, double number);
};

/// Gives each batch normalisation that lacks it its count of samples, as a constant 0. Returns how many did.
int add_sample_counts(Network& network);

/// For each node, whether it is a criterion or is computed from one.
std::vector<bool> depends_on_criteria(const Network& network);

bool is_criterion(std::string_view operation);

/// The node with this name or uid. Fails with the nearest names if there is none, or several.
int find_node(const Network& network, std::string_view name);

/// The tagged outputs; failing those, the roots that are not criteria; failing those, what the criteria judge.
std::vector<int> default_outputs(const Network& network);

/// A node's name, or its uid where the name is missing or does not identify it.
std::string unique_name(const Network& network, int node);

}  // namespace cntk
