#pragma once

#include "functions/computation.h"
#include "functions/networks.h"
#include "graph/model_graph.h"

namespace cntk::functions {

/// A goal as a graph. Its input ports are those of `arguments` that are read, and then what the members here name.
/// Its output ports are the goal's outputs, the gradients and the changes.
struct ComputationGraph {
  struct Leaf {
    VariablePtr variable;
    uint64_t version;
    int port = -1;  ///< -1 if its value is part of the graph
  };
  struct Change {
    VariablePtr variable;
    int port;
    bool is_statistic;  ///< of a batch normalisation; otherwise Assign does it
  };

  /// `data` gives the arguments' free sizes, and says which are sparse. With `live`, parameters are inputs, and so are
  /// the constants that have ever changed.
  ComputationGraph(const Goal& goal, const VariableList& arguments, std::span<const Batch> data, bool live);

  Flattened source;
  ModelGraph model;
  std::vector<int> data_ports;  ///< for each argument, and each gradient of a root
  int call_port = -1;
  std::vector<Leaf> leaves;
  std::vector<Change> changes;
};

/// The variables that a goal computes.
VariableList results_of(const Goal& goal);

}  // namespace cntk::functions
