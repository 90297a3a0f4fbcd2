#pragma once

#include <set>

#include "converter/onnx_file.h"

namespace cntk::converter {

using Names = std::set<std::string, std::less<>>;

/// The inputs that have no initializer.
std::vector<const onnx::Declaration*> fed_inputs(const onnx::GraphData& graph);

/// `sources`, and the values that depend on their elements, as opposed to their shapes.
Names computed_from(const onnx::GraphData& graph, Names sources);
/// The same for the fed inputs.
Names computed_from_data(const onnx::GraphData& graph);

struct Batched {
  onnx::Model model;
  bool mixes_rows;  ///< unless it is certain that each sample's results depend on that sample alone
};

/// The same model, in which the size that counts samples, if there is one, is called kBatch. That is the open first
/// size of the first input. If the model provably treats samples apart, it is also a first size that all inputs fix, or
/// leave open under different names, and the model then takes any number of samples.
Batched open_batch(const ModelSource& source);

}  // namespace cntk::converter
