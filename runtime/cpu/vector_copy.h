#pragma once

#include <cstdint>

namespace cntk::cpu {

/// Vector kernels that move a matrix. `from` has the rows and columns, and the strides are those of rows.
struct CopyOps {
  template <class T>
  using Move = void (*)(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows, int64_t columns);

  Move<float> copy, transpose;
  Move<uint8_t> transpose_bytes;
  /// Takes every second number of each row; `columns` counts those that are taken.
  Move<float> copy_alternate;
  /// Repeats the first number of each row.
  Move<float> broadcast;
};

const CopyOps& copy_ops();

}  // namespace cntk::cpu
