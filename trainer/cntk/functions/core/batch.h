#pragma once

#include "api/feed.h"
#include "functions/variable.h"

namespace cntk::functions {

/// The data of one variable. Sequences are packed end to end.
struct Batch {
  static Batch dense(const Tensor& values) { return {values, values.extents()}; }
  static Batch copy_of(const TensorView& view);

  bool is_sparse() const { return !row_starts.empty(); }
  /// Good while this is.
  TensorView view() const;

  Tensor values;         ///< all elements, or the stored ones if it is sparse
  Extents shape;         ///< [rows, sample...]; just the sample for a variable without dynamic axes
  Ints sequence_starts;  ///< the first row of each sequence, and the end; empty without a sequence axis
  Ints row_starts;       ///< of compressed sparse rows
  Ints columns;
  /// For each sequence, 0 if it goes on where that of the last call ended. Empty if the caller did not say.
  Ints begins;
  /// From a truncating reader: for each sequence, the one of the last minibatch that it continues, or -1.
  Ints continues;
  /// The values are dense and on a GPU, and ready in the order of CUDA's default stream. Only a Session takes those.
  bool on_gpu = false;
};

/// Reads the shape of an array as CNTK did: the variable's sample after up to two more axes, [sequences, frames]. One
/// such axis counts frames if the variable has a sequence axis. Data that has its sequence starts is only checked.
void fit(Batch& batch, const Variable& variable);

}  // namespace cntk::functions
