#pragma once

#include "cuda/layer_problem.h"
#include "cuda/stream.h"

namespace cntk::cuda {

/// One way to cut up a layer for device/gemm_sm90_tma.cuh.
struct GemmSm90Tma {
  /// Whether the card has the instructions, and every row is a whole number of runs of 16 bytes in half precision.
  static bool takes(const LayerProblem& problem, const Chip& chip);

  static GemmSm90Tma best_for(const LayerProblem& problem, const Chip& chip);

  /// An estimate, fitted on an H100.
  double microseconds(const LayerProblem& problem, const Chip& chip) const;
  int64_t rows() const { return 64 * slabs; }
  int64_t tiles(const LayerProblem& problem) const {
    return ceil_div(problem.rows, rows()) * ceil_div(problem.columns, columns);
  }
  int64_t shared_bytes() const;
  /// With as long a ring as fits.
  GemmSm90Tma within(int64_t bytes) const;

  std::string source(const Node& layer) const;
  Launch launch(const Gpu& gpu, CudaStream& stream, const LayerProblem& problem) const;

  bool operator==(const GemmSm90Tma&) const = default;

  int64_t slabs;    ///< of 64 rows, in a tile
  int64_t columns;  ///< in a tile
  int64_t depth;    ///< the channels in a stage of the ring
  int64_t stages = 0;
};

}  // namespace cntk::cuda
