#pragma once

#include "cuda/device/arguments.h"
#include "graph/operation.h"

namespace cntk::cuda {

/// A call of a Dense, or of a ConvNHWC with one or two axes, as a product of windows and weights.
struct LayerProblem {
  explicit LayerProblem(const Call& call);

  /// Whether the weights of each column lie together.
  static bool has_weights_by_output(const Node& layer);

  int64_t taps() const { return int64_t{across.taps} * down.taps; }
  int64_t depth() const { return taps() * channels; }

  const Node* node;
  int64_t channels, columns, rows;
  int64_t samples = 1;
  WindowAxis across, down;
  bool has_windows = false;  ///< false if each row reads the next `channels` elements
  bool fits_in_32_bits;      ///< the rest is void if it does not
};

}  // namespace cntk::cuda
