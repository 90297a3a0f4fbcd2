#pragma once

#include <deque>

#include "exec/variable.h"
#include "graph/model_graph.h"

namespace cntk {

/// A graph, with the variables that some of its inputs read.
struct Module : ModelGraph {
  struct Variable {
    enum class Kind { parameter, state, total };

    /// Sets each element to `initial`.
    void reset() const { storage->write(Tensor::filled(storage->dtype(), storage->extents(), initial)); }

    Kind kind;
    std::string name;
    std::shared_ptr<DeviceVariable> storage;
    double initial = 0;  ///< of each element, unless it is a parameter
    int source = -1;     ///< the front end's number for a parameter
    int input = -1;
    int output = -1;  ///< its next value, if runs change it
    Arrangement arrangement;
  };

  /// Gives it an input, and returns that.
  Value add_variable(Variable variable);
  const Value& current(const Variable& variable) const { return graph.inputs[variable.input]; }

  std::deque<Variable> variables;
};

/// A variable whose elements are all `initial`.
Module::Variable filled_variable(Module::Variable::Kind kind, std::string name, DType dtype, const Extents& extents,
                                 double initial = 0);

}  // namespace cntk
