#pragma once

#include "data/formats/numpy_files.h"
#include "data/formats/reader.h"
#include "options.h"

namespace cntk::scoring {

/// What is to be scored. The streams are the model's inputs, and then the labels if there are any.
struct Input {
  std::string name;
  /// Sequences, to be scored in any grouping. Null where the file is the arguments of one call.
  std::unique_ptr<data::Reader> reader;
  std::vector<Tensor> whole;
  data::BatchLimit limit;
};

Input open_input(const Options& options, const eval::Model& model);

}  // namespace cntk::scoring
