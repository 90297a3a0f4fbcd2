#pragma once

#include <optional>
#include <string_view>

#include "base/tensor.h"

namespace cntk {

/// How a parameter gets its first value, once its shape is known.
struct Initializer {
  /// "fixedValue", "bilinear", or one of CNTK's distributions, such as "glorotUniform".
  std::string kind = "uniform";
  /// The fixed value, or the factor on a distribution's width.
  double value = 1;
  /// The first axes are a filter's. The outputs come next or, if their rank is negative, last. The rest are inputs.
  int64_t filter_rank = 0;
  int64_t output_rank = 1;
  /// Parameters with the same seed draw the same numbers. Without one, each has a stream of its own.
  std::optional<uint64_t> seed;

  bool is_random() const { return kind != "fixedValue" && kind != "bilinear"; }
};

/// Fails with the nearest names unless `kind` is one that an Initializer takes.
void check_initializer(std::string_view kind);

/// `shape` is column-major, and the result row-major. The numbers depend on nothing but the arguments.
Tensor initial_value(const Initializer& initializer, const Ints& shape, DType dtype, uint64_t stream);

/// One of many unrelated streams that a seed gives.
uint64_t random_stream(uint64_t seed, uint64_t index);

/// Reads a matrix with a line of text for each row, into a parameter of the column-major `shape`, whose zeros it
/// fills in. Errors name `source` and the line.
Tensor parse_matrix(std::string_view text, const std::string& source, Ints shape);

}  // namespace cntk
