#pragma once

#include "exec/program.h"

namespace cntk {

/// Neighbouring steps that treat each sample alone, and whose tensors would not fit in the cache. All of them run on
/// one slice of the batch before the next, so what they pass to each other stays in the cache, and takes a slice's
/// room.
struct BatchTiling {
  /// The sizes of a slice with this many samples.
  Sizes sizes_for(int64_t count, Sizes whole) const {
    whole.set(symbol, count);
    return whole;
  }
  int64_t last_slice() const { return (samples - 1) % slice + 1; }

  size_t begin, end;  ///< among the segment's steps
  std::string symbol;
  int64_t samples, slice;
};

/// In order. No tensor of a slice has more than `slice_bytes`, unless the slice is a single sample.
std::vector<BatchTiling> find_batch_tilings(const Program::Segment& segment, const Sizes& sizes, size_t slice_bytes);

/// For each slot of a step in a batch tiling, the bytes of one sample; 0 for what all the samples share.
std::vector<size_t> sample_bytes_of(const Program::Step& step, const Sizes& sizes);

}  // namespace cntk
