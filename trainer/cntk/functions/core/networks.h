#pragma once

// Between functions and the Network that files, the lowering and the trainer work on.

#include <unordered_map>

#include "formats/cntk/network.h"
#include "functions/function.h"

namespace cntk::functions {

/// The graph behind some variables, with its blocks opened. Parameters and constants are Parameter nodes. Uids are made
/// unique.
struct Flattened {
  enum class Use {
    linking,  ///< parameters have no "value"
    scoring,  ///< they hold the values of the moment
    file,     ///< the same, and placeholders become inputs with the flag "placeholder"
  };

  /// Fails if a parameter's shape is not settled, or a placeholder is left.
  explicit Flattened(const VariableList& roots, Use use = Use::scoring);

  /// -1 if the roots are not computed from the variable.
  int node_of(const Variable& variable) const { return nodes_.contains(&variable) ? nodes_.at(&variable) : -1; }
  /// False once an attribute has changed, such as a dropout rate.
  bool is_current() const;

  Network network;
  VariableList variables;  ///< of each node

 private:
  int add(VariablePtr variable, bool in_block);
  void fill(size_t index, Use use);

  std::unordered_map<const Variable*, int> nodes_;
  std::vector<std::pair<const Function*, uint64_t>> revisions_;
};

/// Makes a user-defined function again from what UserCode::saved() gave. It may return null.
using UserFactory =
    std::function<FunctionPtr(const VariableList& operands, const std::string& name, const Attributes& saved)>;

/// The network's roots as one function. Blocks within blocks become part of the outermost.
FunctionPtr to_function(const Network& network, const UserFactory& factory = {});

}  // namespace cntk::functions
