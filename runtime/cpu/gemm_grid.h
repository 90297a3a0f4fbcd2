#pragma once

#include <bit>

#include "base/tensor.h"
#include "base/thread_pool.h"

namespace cntk::cpu {

/// Shares a product among threads, each of which gets a band of its rows and a range of its panels of columns. Cores
/// seldom run equally fast, so a thread that has finished takes blocks from the others.
class GemmGrid {
 public:
  struct Block {
    int member;
    int64_t first_row, rows, first_panel, last_panel;
    bool is_first;  ///< of the member's
  };

  struct KernelTraits {
    int64_t rows_to_read_panel = 12;  ///< the work that takes as long
    int64_t row_multiple = 24;        ///< which the kernel's own blocks divide
    bool prepares_rows = false;       ///< at a cost that is best paid once for all panels
  };

  GemmGrid(int members, int64_t rows, int64_t panels, int64_t most_block_rows, KernelTraits kernel)
      : rows_(rows), panels_(panels) {
    // Reading a row costs a part of a panel's work on it.
    int64_t least = INT64_MAX;
    for (int64_t across = 1; across <= std::min<int64_t>(members, panels); ++across) {
      const int64_t down = std::min(members / across, rows);
      const int64_t cost = (ceil_div(rows, down) + kernel.rows_to_read_panel) * (4 * ceil_div(panels, across) + 1);
      if (cost >= least) continue;
      least = cost;
      down_ = down;
      across_ = across;
    }
    const int64_t band = std::max<int64_t>(ceil_div(rows, down_), 1);
    step_ = std::min(most_block_rows, round_up(ceil_div(band, ceil_div(band, most_block_rows)), kernel.row_multiple));
    blocks_ = ceil_div(band, step_);
    // With few rows, reading the weights is the cost, and each core is best left with those in its own cache.
    if (this->members() > 1 && !kernel.prepares_rows && rows > kernel.rows_to_read_panel)
      pieces_ = std::clamp<int64_t>(std::bit_width(static_cast<uint64_t>(panels / across_ / 2)), 1, kMostPieces);
  }

  int members() const { return static_cast<int>(down_ * across_); }

  /// Calls work(block) until all is done.
  template <class Work>
  void run(ThreadPool& pool, const Work& work) const {
    pool.share_tasks(members(), blocks_ - 1 + pieces_, [&](int member, int owner, int64_t task) {
      const Block block = block_of(member, owner, task);
      if (block.rows > 0) work(block);
    });
  }

 private:
  static constexpr int64_t kMostPieces = 4;

  /// An owner's last block comes in pieces, each with half of the panels that are left, so that threads end together.
  Block block_of(int member, int64_t owner, int64_t task) const {
    const int64_t band = owner / across_;
    const int64_t row = rows_ * band / down_ + std::min(task, blocks_ - 1) * step_;
    const int64_t part = owner % across_;
    const int64_t end = panels_ * (part + 1) / across_;
    const int64_t panels = end - panels_ * part / across_;
    const int64_t piece = task - (blocks_ - 1);
    return {.member = member,
            .first_row = row,
            .rows = std::min(step_, rows_ * (band + 1) / down_ - row),
            .first_panel = end - (panels >> std::max<int64_t>(piece, 0)),
            .last_panel = piece < 0 || piece == pieces_ - 1 ? end : end - (panels >> (piece + 1)),
            .is_first = task == 0};
  }

  int64_t rows_, panels_;
  int64_t down_ = 1;
  int64_t across_ = 1;
  int64_t step_ = 1;    // the rows of a block
  int64_t blocks_ = 1;  // in the tallest band
  int64_t pieces_ = 1;
};

}  // namespace cntk::cpu
