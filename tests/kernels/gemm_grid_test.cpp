#include "cpu/gemm_grid.h"

#include <gtest/gtest.h>

namespace cntk::cpu {
namespace {

constexpr int64_t kMostBlockRows = 48;

void expect_whole_cover(ThreadPool& pool, int members, int64_t rows, int64_t panels, bool prepares_rows) {
  SCOPED_TRACE(testing::Message() << members << " members, " << rows << " rows, " << panels << " panels");
  const GemmGrid grid(members, rows, panels, kMostBlockRows, {.prepares_rows = prepares_rows});
  ASSERT_LE(grid.members(), members);
  std::vector<std::atomic<int>> visits(rows * panels);
  std::vector<int> blocks_run(grid.members());
  grid.run(pool, [&](const GemmGrid::Block& block) {
    EXPECT_EQ(block.is_first, blocks_run.at(block.member)++ == 0);
    EXPECT_LE(block.rows, kMostBlockRows);
    EXPECT_LT(block.first_panel, block.last_panel);
    for (int64_t row = block.first_row; row < block.first_row + block.rows; ++row) {
      for (int64_t panel = block.first_panel; panel < block.last_panel; ++panel) ++visits.at(row * panels + panel);
    }
  });
  EXPECT_TRUE(std::ranges::all_of(visits, [](const auto& count) { return count == 1; }));
}

TEST(GemmGrid, CoversEachRowAndPanelOnceWithAnyNumberOfThreads) {
  ThreadPool pool(16);
  for (const int members : {1, 2, 3, 7, 16}) {
    for (const int64_t rows : {1, 5, 13, 49, 97, 193, 1000}) {
      for (const int64_t panels : {1, 2, 5, 9, 33, 70}) {
        for (const bool prepares_rows : {false, true}) expect_whole_cover(pool, members, rows, panels, prepares_rows);
      }
    }
  }
}

}  // namespace
}  // namespace cntk::cpu
