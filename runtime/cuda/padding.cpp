#include "cuda/padding.h"

#include "cuda/embedded.h"
#include "cuda/kernels.h"

namespace cntk::cuda {

Padding::Padding(const Gpu& gpu, Size given, Size padded) : given_(given), padded_(padded) {
  if (given.rows == padded.rows && given.columns == padded.columns) return;
  check_fits_in_32_bits(std::max(padded.rows * padded.columns / 4, padded.columns), "runs of elements");
  function_ = gpu.function(std::string(pad_matrix_text));
}

size_t Padding::bytes() const {
  return function_.kernel == nullptr ? 0 : round_up(padded_.rows * padded_.columns * 2, 256);
}

void* Padding::operator()(CudaStream& stream, void* matrix, void* scratch) const {
  if (function_.kernel == nullptr) return matrix;
  const auto runs = static_cast<int>(padded_.rows * padded_.columns / 4);
  stream.launch_with(function_, Grid::covering(runs),
                     PaddedMatrix{scratch, matrix, static_cast<int>(given_.rows), static_cast<int>(given_.columns),
                                  static_cast<int>(padded_.columns / 4), runs});
  return scratch;
}

}  // namespace cntk::cuda
