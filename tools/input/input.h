// The files that cntk-eval scores, and that cntk-convert verifies and calibrates on.
#pragma once

#include <optional>

#include "data/formats/reader.h"
#include "input/input_options.h"

namespace cntk::input {

/// An input or output of a model.
struct Port {
  /// What its first axis counts: nothing in particular, samples, or the frames of sequences.
  enum class Layout : uint8_t { tensor, batch, sequence };

  /// A tensor whose first axis is free takes a sequence's samples along it; any other is one sample.
  Ints sample() const;

  std::string name;
  std::string uid;
  Ints shape;  ///< -1 where it may vary
  DType dtype;
  Layout layout;
};

/// What a file is read for.
struct Purpose {
  std::vector<Port> inputs;
  std::optional<data::StreamRequest> labels;
  /// Arrays are to be taken apart into sequences wherever the model has a batch axis.
  bool prefers_sequences = false;
  /// The program that made the model. It is asked for only if it matters.
  std::function<std::string()> producer;
  /// Those that have a default. Only an .npz feeds them.
  std::vector<Port> optional_inputs;
  /// Those that an input had in training, by its name; see StreamRequest. They too are asked for only if they matter.
  std::function<std::string(const std::string&)> headings;
};

struct Input {
  /// How many rows the first array has. Those of each of the others go with them, or else are the same for all.
  int64_t array_rows() const;
  /// So many rows of each array that has as many as the first, and the whole of any other.
  std::vector<Tensor> array_part(const std::vector<Port>& ports, int64_t first, int64_t count) const;

  std::string name;
  /// Sequences, to be scored in any grouping. The streams are the inputs, and then any labels.
  std::unique_ptr<data::Reader> reader;
  /// Without a reader, an array for each input.
  std::vector<Tensor> arrays;
  /// For all calls: the arrays of optional inputs, by their place among those.
  std::vector<std::pair<size_t, Tensor>> optional_arrays;
  /// The values in a sample of each input, or -1 if that may differ between samples.
  Ints sample_sizes;
  /// Whether those of the reader's samples that are left out are broken, rather than empty.
  bool holds_images = false;
};

Input open_input(const std::string& path, const Options& options, const Purpose& purpose);

}  // namespace cntk::input
