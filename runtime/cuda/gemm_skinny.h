#pragma once

#include "cuda/stream.h"

namespace cntk::cuda {

/// device/gemm_skinny.cuh, for a FusedDense or a BlockQuantizedDense.
class GemmSkinny {
 public:
  static constexpr int64_t kMostRows = 16;

  GemmSkinny(const Node& layer, const Chip& chip);

  bool takes(int64_t rows) const;
  std::string source(int64_t rows) const;
  /// Empty unless it takes so many rows.
  Launch launch(const Gpu& gpu, CudaStream& stream, const Call& call) const;
  /// Asks for the code for any number of rows.
  void foresee(const Gpu& gpu) const;

 private:
  /// A kernel serves up to so many.
  int64_t rounded(int64_t rows) const;

  const Node& layer_;
  DType operands_;
  int64_t depth_, block_;
  bool suits_;
};

}  // namespace cntk::cuda
