#pragma once

#include "cuda/layer_problem.h"
#include "cuda/stream.h"

namespace cntk::cuda {

/// One way to cut up a layer for device/gemm_mma.cuh.
struct GemmMma {
  /// Writes the layer's weights to its scratch memory, in the order in which every such way reads them.
  static Launch packing(const Gpu& gpu, CudaStream& stream, const LayerProblem& problem);

  static GemmMma best_for(const LayerProblem& problem, const Chip& chip);

  /// An estimate, fitted on an H100.
  double microseconds(const LayerProblem& problem, const Chip& chip) const;
  int64_t tiles(const LayerProblem& problem) const {
    return ceil_div(problem.rows, rows) * ceil_div(problem.columns, columns);
  }
  std::string source(const LayerProblem& problem) const;
  /// Without `packed` weights, it packs them in each run.
  Launch launch(const Gpu& gpu, CudaStream& stream, const LayerProblem& problem, const void* packed) const;

  bool operator==(const GemmMma&) const = default;

  int64_t rows, columns;  ///< in a tile; multiples of 16
  int64_t parts;          ///< the warps that share a tile; a power of two
};

}  // namespace cntk::cuda
