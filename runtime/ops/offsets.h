#pragma once

#include <algorithm>

#include "graph/operation.h"

namespace cntk {

/// The offsets of packed sequences, in host memory.
struct Offsets {
  const int64_t* starts;
  int64_t count;  ///< of sequences

  static Offsets of(const Call& call, const Buffers& buffers, size_t input = 0) {
    return {buffers.in<int64_t>(input), call.in[input][0] - 1};
  }

  int64_t operator[](int64_t sequence) const { return starts[sequence]; }
  int64_t length(int64_t sequence) const { return starts[sequence + 1] - starts[sequence]; }
  /// The frame that a recurrence visits at `step`.
  int64_t frame(int64_t sequence, int64_t step, bool reverse) const {
    return reverse ? starts[sequence + 1] - 1 - step : starts[sequence] + step;
  }

  int64_t longest() const {
    int64_t result = 0;
    for (int64_t i = 0; i < count; ++i) result = std::max(result, length(i));
    return result;
  }
};

/// For operations whose results are `Outputs` int64 tensors of the shape that their attributes give.
template <size_t Outputs>
Types infer_index(const Attributes& attributes, const Types& /*inputs*/) {
  return Types(Outputs, {DType::i64, attributes.shape("shape")});
}

}  // namespace cntk
