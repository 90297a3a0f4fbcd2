#pragma once

#include <functional>

#include "graph/graph.h"

namespace cntk::test {

/// What training makes of some results: their constant tensors become inputs, and a loss depends on all their elements.
struct Learning {
  explicit Learning(const Values& results);

  /// With respect to each of `variables`, as a training step would compute them.
  Values gradients(const Values& variables) const;

  Value loss;
  Values weights;
  std::vector<Tensor> initial;  ///< of each of the weights
};

}  // namespace cntk::test
