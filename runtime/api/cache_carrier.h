#pragma once

#include "api/cache_pool.h"
#include "api/feed.h"
#include "exec/executor.h"

namespace cntk {

/// Carries a session's pasts into a block of the KV cache, and its presents out of it.
///
/// A past never changes, so each call writes another block. Where the past is an earlier present, that is usually the
/// block before it, which lacks only a few rows.
class CacheCarrier {
 public:
  CacheCarrier(CachePool& pool, const Device& device, Stream& stream) : pool_(pool), device_(device), stream_(stream) {}

  /// Queues the work ahead of a run. With `shows`, callers will see the block itself.
  void feed(const CacheLayout& layout, std::span<const Feed> feeds, const Sizes& sizes, bool shows, Executor& executor);
  /// In the place of that, for sequences that have blocks of their own.
  void feed(const CacheLayout& layout, std::span<const portable::CacheRow> rows, Executor& executor);
  /// Queues the work after a run of the first kind. `starts` are the graph's, unless it appends.
  void collect(std::span<const int64_t> starts);

  const std::shared_ptr<CacheBlock>& block() const { return block_; }
  /// A present as a dense float32 tensor on the device.
  const void* present(size_t part);
  /// The same for a past that is in a block, for a graph that takes tensors.
  const void* past(size_t part, const Feed& feed);

 private:
  using Rows = CacheBlock::Rows;

  Stream::MatrixCopy written_out(size_t part, const CacheBlock& block, int64_t length);
  /// Returns where it has stopped.
  int64_t clear_after_new_rows(std::span<const int64_t> starts);
  void show(Rows written);

  CachePool& pool_;
  const Device& device_;
  Stream& stream_;
  DeviceCopy table_;
  std::vector<portable::CacheRow> rows_;
  std::vector<Stream::MatrixCopy> copies_;
  std::vector<Arena> dense_{pool_.layout().parts.size()};

  // Of the last run.
  std::shared_ptr<CacheBlock> block_;
  std::shared_ptr<const CacheBlock> source_;  // of all the pasts, if they have one
  int64_t past_length_ = 0, new_tokens_ = 0;
  Rows copied_;
  bool shows_ = false, has_dense_presents_ = false;
};

}  // namespace cntk
