#pragma once

#include <string>
#include <vector>

#include "base/tensor.h"

namespace cntk::scoring {

/// One output of one call.
struct Output {
  Tensor values;
  /// The rows of each sequence. Empty if the first axis means nothing, and the whole tensor is one result.
  Ints starts;
  bool has_frames = false;
  /// With --top: the class of each of the values, whose last axis then counts ranks.
  Ints classes;
};

/// One output, for one sequence.
struct Slice {
  const Output* output;
  Extents extents;  ///< with frames first, if it has them
  int64_t first;    ///< element

  int64_t size() const { return element_count(extents); }
  int64_t frames() const { return output->has_frames ? extents[0] : 1; }
  /// The shape of a frame.
  std::span<const int64_t> sample() const { return std::span(extents).subspan(output->has_frames ? 1 : 0); }
};

/// The results of some sequences, in the order of the input.
struct Scores {
  struct Place {
    size_t call;
    size_t sequence;
  };

  Slice slice(size_t sequence, size_t index) const;

  std::vector<std::string> ids;
  std::vector<Place> places;
  std::vector<std::vector<Output>> calls;
  /// The one result is that of a whole file of arrays, and has no batch axis.
  bool is_whole = false;
};

}  // namespace cntk::scoring
