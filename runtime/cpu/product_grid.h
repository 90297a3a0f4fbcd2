#pragma once

#include "base/tensor.h"
#include "base/thread_pool.h"

namespace cntk::cpu {

/// Shares a product among threads, each of which gets a band of its rows and a range of its panels of columns.
class ProductGrid {
 public:
  struct Block {
    int member;
    int64_t first_row, rows, first_panel, last_panel;
    bool is_first;  ///< of the member's
  };

  struct KernelTraits {
    int64_t rows_to_read_panel;  ///< the work that takes as long
    int64_t row_multiple;        ///< which the kernel's own blocks divide
  };

  ProductGrid(int members, int64_t rows, int64_t panels, int64_t most_block_rows, KernelTraits kernel = {12, 24})
      : rows_(rows), panels_(panels), most_block_rows_(most_block_rows), row_multiple_(kernel.row_multiple) {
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
  }

  int members() const { return static_cast<int>(down_ * across_); }

  /// Calls work(block) until all is done.
  template <class Work>
  void run(ThreadPool& pool, const Work& work) const {
    pool.run(members(), [&](int member) {
      const int64_t part = member % across_;
      const int64_t band = member / across_;
      const int64_t begin = rows_ * band / down_;
      const int64_t end = rows_ * (band + 1) / down_;
      const int64_t step = std::min(
          most_block_rows_, round_up(ceil_div(end - begin, ceil_div(end - begin, most_block_rows_)), row_multiple_));
      for (int64_t row = begin; row < end; row += step)
        work(Block{member, row, std::min(step, end - row), panels_ * part / across_, panels_ * (part + 1) / across_,
                   row == begin});
    });
  }

 private:
  int64_t rows_, panels_, most_block_rows_, row_multiple_;
  int64_t down_ = 1;
  int64_t across_ = 1;
};

}  // namespace cntk::cpu
