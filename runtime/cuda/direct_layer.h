#pragma once

#include "cuda/layer_problem.h"
#include "cuda/stream.h"

namespace cntk::cuda {

/// One way to cut up a layer for device/direct_layer.cuh.
struct DirectLayer {
  /// The layer's weights in the order in which every such way reads them.
  static Tensor packed_weights(const Node& layer);

  static DirectLayer best_for(const LayerProblem& problem, const Chip& chip);

  /// An estimate, fitted on an H100.
  double microseconds(const LayerProblem& problem, const Chip& chip) const;
  int64_t tiles(const LayerProblem& problem) const {
    return ceil_div(problem.rows, rows) * ceil_div(problem.columns, columns);
  }
  std::string source(const LayerProblem& problem) const;
  Launch launch(const Gpu& gpu, CudaStream& stream, const LayerProblem& problem, const void* weights) const;

  int64_t rows, columns;  ///< in a tile; multiples of 16
  int64_t parts;          ///< the warps that share a tile; a power of two
};

}  // namespace cntk::cuda
