#pragma once

#include "cuda/stream.h"

namespace cntk::cuda {

/// Copies a matrix in half precision into a larger one, with zeros around it, so that wide accesses can read its rows.
class Padding {
 public:
  struct Size {
    int64_t rows, columns;
  };

  /// The larger one's columns are a multiple of four.
  Padding(const Gpu& gpu, Size given, Size padded);

  /// The scratch memory that it needs, which keeps what follows aligned. It is 0 if the sizes are the same.
  size_t bytes() const;
  /// Returns where the padded matrix is.
  void* operator()(CudaStream& stream, void* matrix, void* scratch) const;

 private:
  Size given_, padded_;
  Function function_;
};

}  // namespace cntk::cuda
