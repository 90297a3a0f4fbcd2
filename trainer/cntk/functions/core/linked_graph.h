#pragma once

#include <set>

#include "functions/batch.h"
#include "functions/networks.h"
#include "modules/lowering.h"

namespace cntk::functions {

/// Null for an input that has none.
using DataOf = std::function<const Batch*(const VariablePtr& input)>;

/// The graph behind some variables, on its way to a module. The module's variables are the storage of the graph's own
/// parameters, so scoring, gradients and training all see the same values, and share them on a device.
class LinkedGraph {
 public:
  /// The operation, name, operands and attributes of each node.
  using Fingerprint = std::vector<std::tuple<std::string, std::string, std::vector<int>, Attributes>>;

  /// Open sizes that have one name are taken to be equal, unless they differ in the data.
  LinkedGraph(const VariableList& roots, const DataOf& data_of);

  int node_of(const Variable& variable) const { return source_.node_of(variable); }
  const std::string& uid_of(const Variable& variable) const { return source_.network.nodes[node_of(variable)].uid; }
  /// The nodes of `count` roots, from the `first`.
  std::vector<int> roots(size_t first, size_t count) const;

  /// For a graph that can't leave its free sizes open.
  void fix_sizes(const DataOf& data_of);
  /// Only these can be learned, or differentiated by.
  void set_learnable(const Variable& leaf);

  /// With `live`, parameters become variables, and so do the constants that have ever changed. Otherwise all that can
  /// be is folded in.
  TrainingModule lower(ModuleRequest request, bool live);

  /// Whether it has no random numbers, assignments or user's code.
  bool is_pure() const;
  /// Pure graphs for which it is equal are lowered to the same module, but for uids. It holds the values that would be
  /// folded in.
  Fingerprint fingerprint(bool live, const Device& device);
  /// After fingerprint(), in place of lower(). There will be no inputs().
  void skip_lowering() { source_.network = {}; }

  // These hold after lower().
  const VariablePtr& variable_of(int node) const { return source_.variables[node]; }
  /// For each input port.
  const VariableList& inputs() const { return inputs_; }
  /// The parameters and constants.
  const VariableList& leaves() const { return leaves_; }
  /// Whether an Assign has the leaf for its target.
  bool is_assigned(int node) const { return assigned_.contains(node); }
  bool has_same_settings() const { return source_.is_current(); }
  /// False if something that is built into the module has changed, or does not hold for the data.
  bool is_current(const DataOf& data_of) const;

  /// Whether a trainer on the device changes some of its values.
  bool is_trained_on(const Device& device) const;

 private:
  Attributes& attributes_of(const Variable& variable) { return source_.network.nodes[node_of(variable)].attributes; }
  /// Whether a leaf is to be a variable, which it also notes in its node.
  bool mark_variable(const Variable& leaf, bool live);
  bool names_hold(const DataOf& data_of) const;

  Flattened source_;
  VariableList leaves_;
  VariableList inputs_;
  std::set<int> assigned_;
  VariableList with_named_sizes_;
  std::vector<std::pair<std::shared_ptr<DeviceVariable>, uint64_t>> folded_;  // with their versions
};

}  // namespace cntk::functions
