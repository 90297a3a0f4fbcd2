#pragma once

#include "graph/graph.h"

namespace cntk::distributed {

/// Gives each element of a matrix a few bits, with levels for each row, which is a column to CNTK. It is made of
/// elementwise code and sums, so it runs on every device's vector kernels. A CPU has its own for the usual case.
class Quantizer {
 public:
  /// One bit says whether an element is below a threshold: zero, or else its row's mean. It stands for the mean of
  /// those on its side. More bits cover four standard deviations on either side of the mean.
  Quantizer(int bits, bool splits_at_zero, bool on_cpu)
      : bits_(bits), splits_at_zero_(splits_at_zero), on_cpu_(on_cpu) {}

  static constexpr int kMostBits = 16;

  /// How many rows share a row of words.
  int64_t rows_per_word() const;

  struct Packed {
    Value words;   ///< [rows / rows_per_word(), width]
    Value levels;  ///< [rows, 2]: what 0 stands for, and the step
  };

  struct Result {
    Packed packed;
    Value error;  ///< the matrix, less what is sent
  };

  /// Adds rows of zeros up to `rows`, a multiple of rows_per_word().
  Result quantize(const Value& matrix, int64_t rows) const;
  /// The parts may have any leading axes. The result is a matrix.
  Value restore(const Packed& packed) const;
  /// The sum of the matrices along the parts' one leading axis.
  Value restore_sum(const Packed& packed) const;

 private:
  bool has_kernels(DType dtype) const { return on_cpu_ && bits_ == 1 && dtype == DType::f32; }
  /// For each row that shares a word, the weight of its bits to the power `sign`, as a column.
  Value place_values(DType dtype, int sign) const;

  int bits_;
  bool splits_at_zero_;
  bool on_cpu_;
};

}  // namespace cntk::distributed
