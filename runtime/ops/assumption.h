#pragma once

#include "graph/operation.h"

namespace cntk {

namespace op {
extern const Operation assume;
}  // namespace op

/// Something about sizes that a graph was built on, and that a call may break: a guard.
struct Assumption {
  static Assumption of(const Node& node);

  /// Whether it is known to be broken. It is not while one of its symbols has no value.
  bool is_broken(const Sizes& sizes) const;

  Dim size;
  bool is_zero = true;
  std::string claim;  ///< for messages, such as "the size n is not 1"
  int64_t order = 0;  ///< later ones may rest on earlier ones
};

/// An empty value, whose node fails the run if the assumption is broken. The check is made once for each set of sizes.
Value assume(const Assumption& assumption);

/// In their order, with those in the bodies of control nodes.
std::vector<Assumption> assumptions_of(const Graph& graph);

}  // namespace cntk
