#pragma once

#include <functional>
#include <map>

#include "graph/model_graph.h"

namespace cntk::converter {

/// Dense rows of doubles, and those of each sequence.
struct Sample {
  Tensor values;
  Ints starts;
};

/// By the name of the input.
using Samples = std::map<std::string, Sample>;

/// Inputs that the caller supplies, for verifying or calibrating.
struct DataSet {
  std::string name;  ///< for messages
  /// Calls `use` with a few sequences at a time for the model's inputs, from the start each time. Fails if there are
  /// none.
  std::function<void(const ModelGraph& model, const std::function<void(const Samples&)>& use)> for_each_batch;
};

}  // namespace cntk::converter
