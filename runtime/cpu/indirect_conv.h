#pragma once

#include "cpu/gemm_grid.h"
#include "graph/operation.h"

namespace cntk::cpu {

/// A layer's window over its operand [batch, wide..., channels]. A Dense has a window of one on each of its rows.
struct SlidingWindow {
  explicit SlidingWindow(const Call& layer);

  /// Whether each result reads just the pixel in its own place, which makes the layer a plain product.
  bool is_pointwise() const;

  int64_t batch = 1, channels, element_bytes;
  Ints kernel{1}, strides{1}, dilations{1}, before{0}, wide, narrow;
};

/// How many neighbouring taps of a layer's window lie side by side in memory, and so can be read as one run.
int64_t taps_in_a_run(const Attributes& layer);

/// Lets a kernel read the pixels under each window at fixed offsets from one address, its origin. Where windows reach
/// into the padding, the few lines that a block of them needs are copied out with it.
class IndirectConv {
 public:
  /// What a kernel may ask of the copies. With any of it, every pixel is copied.
  struct Staging {
    int64_t overread;  ///< the bytes that it may read beyond any window
    int64_t pitch;     ///< the bytes of a pixel, with zeros after its channels
    bool narrows;      ///< from float32 to bfloat16
  };

  IndirectConv(SlidingWindow window, int64_t most_block_rows, Staging staging = {});

  /// For every `step`th tap, in elements or in bytes.
  Ints offsets(int64_t step) const;
  Ints byte_offsets(int64_t step) const;

  /// From a pixel to the next along a spatial axis, in elements.
  int64_t stride(size_t axis) const { return padded_strides_[axis] / window_.element_bytes; }

  /// What each member needs, in whole cache lines.
  int64_t scratch_bytes() const {
    return lines_start_ + round_up(most_slabs_ * padded_strides_[0] + staging_.overread, kCacheLine) + kCacheLine;
  }

  /// The origins of a block's windows. They lie in the member's own scratch, which must be kept from block to block.
  /// Every byte of the padding is `filler`.
  template <class T>
  const T* const* find(const T* x, uint8_t filler, const GemmGrid::Block& block, void* scratch) const {
    return reinterpret_cast<const T* const*>(
        find_bytes(reinterpret_cast<const std::byte*>(x), filler, block, static_cast<std::byte*>(scratch)));
  }

 private:
  static constexpr int64_t kCacheLine = 64;

  /// Positions along the first spatial axis, with its padding, numbered through all the samples.
  struct Slabs {
    int64_t begin, end;
  };

  const std::byte* const* find_bytes(const std::byte* x, uint8_t filler, const GemmGrid::Block& block,
                                     std::byte* scratch) const;
  Slabs slabs_of(const GemmGrid::Block& block) const;
  bool lies_in_operand(const Slabs& slabs) const;
  /// Copies padded positions [begin, end) of an axis, with all that lies within them.
  void copy(size_t axis, int64_t begin, int64_t end, const std::byte* from, uint8_t filler, std::byte* to) const;

  SlidingWindow window_;
  Staging staging_;
  Extents padded_;
  Ints strides_, padded_strides_;  // of the spatial axes, in bytes
  int64_t windows_in_slab_, span_, most_slabs_, lines_start_;
  bool always_copies_, never_copies_;
};

}  // namespace cntk::cpu
