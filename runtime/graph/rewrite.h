#pragma once

#include <functional>

#include "graph/graph.h"

namespace cntk {

/// How many readers each value has. It guides rewrites towards what is profitable; it never decides what is correct.
class Uses {
 public:
  explicit Uses(const Graph& graph);

  /// False for a value that a rewrite has only just made.
  bool read_once(const Value& value) const { return count(value) == 1; }
  int count(const Value& value) const;
  void transfer(const Value& from, const Value& to, bool replaces_a_reader);

 private:
  ValueMap<int> counts_;
};

/// Looks at a node, and returns a patch: the values that replace its outputs, or none to leave it alone.
using Rule = std::function<Values(const NodePtr& node, const Uses& uses)>;

/// Offers every node, inputs first, to the rules in order; the first patch is taken. The graph's inputs are kept.
/// Returns whether anything changed.
bool rewrite(Graph& graph, std::span<const Rule> rules);
bool rewrite(Graph& graph, const Rule& rule);

/// For passes that first analyse the whole graph: replace(original node, its rebuilt inputs) gives its new outputs.
bool rebuild(Graph& graph, const std::function<Values(const NodePtr&, Values)>& replace);

/// The same operation and attributes, on other inputs.
Values with_inputs(const NodePtr& node, Values inputs);

/// Rebuilds `values` with some of what they are computed from replaced, and `symbol`, if given, replaced by `size`.
Values substitute(const Values& values, ValueMap<Value> replacements, std::string_view symbol = {},
                  const Dim& size = {});

}  // namespace cntk
