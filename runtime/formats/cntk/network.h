#pragma once

#include <optional>
#include <string>
#include <vector>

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
///   Parameter  "value" (row-major), "dtype", "learnable"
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
  std::vector<int> tagged_outputs;
  std::vector<int> roots;
  /// Nodes that the file marks as criteria, whatever their operation.
  std::vector<int> tagged_criteria;
};

bool is_criterion(std::string_view operation);

/// The node with this name or uid. Fails with the nearest names if there is none, or several.
int find_node(const Network& network, std::string_view name);

/// The tagged outputs; failing those, the roots that are not criteria; failing those, what the criteria judge.
std::vector<int> default_outputs(const Network& network);

/// A node's name, or its uid where the name is missing or does not identify it.
std::string unique_name(const Network& network, int node);

}  // namespace cntk
