#pragma once

#include <list>
#include <map>
#include <mutex>

#include "exec/device.h"
#include "ops/kv_cache.h"

namespace cntk {

/// The KV cache of some sequences, on a device: [part][sequence][head][capacity][width].
struct CacheBlock {
  struct Rows {
    int64_t begin = 0, end = 0;
  };
  /// Earlier contents, which differ from these only in some rows.
  struct Ancestor {
    uint64_t contents;
    Rows differing;
  };

  std::shared_ptr<std::byte> memory;
  std::shared_ptr<std::byte> mirror;  ///< on the host and in the callers' type, if they see it and `memory` is not so
  int64_t room = 0;                   ///< for so many tokens in all
  int64_t sequences = 0, capacity = 0;

  // Of a block that callers see, and that is never written again while they do.
  int64_t length = 0;
  int64_t filled = 0;     ///< later rows are known to be zeros
  uint64_t contents = 0;  ///< a number that no others have; 0 while it is being written
  std::vector<Ancestor> ancestors;
};

/// One part of a block: a matrix with a line for each head of each sequence.
struct CacheLines {
  std::byte* first;
  DType dtype;
  int64_t stride;
  int64_t count, width;

  /// Of so many rows in each line, which lie end to end.
  static CacheLines dense(const void* first, DType dtype, const CacheLayout::Part& part, int64_t sequences,
                          int64_t rows);
  Stream::MatrixCopy copy_from(const CacheLines& source, CacheBlock::Rows rows) const;
};

/// The blocks of a model's cache. Any thread may use it, and blocks may outlive it.
class CachePool {
 public:
  /// Callers see presents in the type `shown`.
  CachePool(CacheLayout layout, DType shown, const Device& device);

  const CacheLayout& layout() const { return layout_; }
  /// A capacity that leaves room to grow, so that a token's share of the copying is constant.
  static int64_t roomy(int64_t length);

  /// It goes back with its last owner. If it once held an ancestor of `source`, it still has those contents.
  std::shared_ptr<CacheBlock> take(int64_t sequences, int64_t capacity, Stream& stream, bool is_shown = false,
                                   const CacheBlock* source = nullptr);
  /// Of one sequence, with the first rows of `source`, which may be null if there are none. They are there on return.
  std::shared_ptr<CacheBlock> copy_of(const CacheBlock* source, int64_t length, int64_t capacity, Stream& stream);
  CacheLines lines_of(const CacheBlock& block, size_t part) const;
  /// In host memory.
  CacheLines shown_lines_of(const CacheBlock& block, size_t part) const;
  /// The block of which a caller's array shows this part's first rows, if there is one. Strides are in bytes.
  std::shared_ptr<const CacheBlock> find(size_t part, const void* address, DType dtype, std::span<const int64_t> shape,
                                         std::span<const int64_t> strides) const;
  /// Frees the blocks that nobody holds.
  void trim();

  /// A sequence's first rows, as a float32 tensor [heads, length, width] for each part; and a block with those.
  std::vector<Tensor> read(const CacheBlock& block, int64_t length) const;
  std::shared_ptr<CacheBlock> block_of(const std::vector<Tensor>& parts, int64_t length);

 private:
  struct Blocks {
    std::mutex mutex;
    std::list<CacheBlock> free;  ///< the latest first
    std::map<const std::byte*, std::weak_ptr<const CacheBlock>> shown;
  };

  static void give_back(Blocks& blocks, CacheBlock block, int64_t most_tokens);

  CacheLayout layout_;
  DType shown_;
  const Device& device_;
  bool needs_mirrors_;
  std::shared_ptr<Blocks> blocks_ = std::make_shared<Blocks>();
};

}  // namespace cntk
