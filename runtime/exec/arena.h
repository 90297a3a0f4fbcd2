#pragma once

#include <deque>
#include <map>

#include "exec/device.h"

namespace cntk {

/// Lays out buffers in one block, reusing the space of those that have been released.
class ArenaPlanner {
 public:
  /// Returns the buffer's offset, which suits any vector instruction or library.
  size_t acquire(size_t bytes);
  void release(size_t offset);
  /// The space rests for a while, so that a step in another stream need not wait for this buffer's last reader.
  void release_later(size_t offset);
  size_t peak() const { return peak_; }

 private:
  // Each maps a beginning to an end.
  std::map<size_t, size_t> gaps_{{0, SIZE_MAX}};
  std::map<size_t, size_t> live_;
  std::deque<size_t> resting_;
  size_t resting_bytes_ = 0;
  size_t peak_ = 0;
};

/// A block that grows in steps, so that calls of similar size share one allocation.
class Arena {
 public:
  /// Returns whether the block has moved, which loses the contents unless it `keeps` them.
  bool reserve(size_t bytes, Place place, Stream& stream, bool keeps = false);
  std::byte* data() const { return memory_.get(); }
  size_t capacity() const { return capacity_; }

 private:
  std::shared_ptr<std::byte> memory_;
  size_t capacity_ = 0;
};

}  // namespace cntk
