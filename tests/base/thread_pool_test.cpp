#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include <thread>

namespace cntk {
namespace {

TEST(ThreadPool, SharedTasksEachRunOnceAndEveryMemberStartsWithItsOwn) {
  ThreadPool pool(9);
  for (int members = 1; members <= pool.size(); ++members) {
    for (const int64_t tasks_each : {1, 2, 37}) {
      std::vector<std::atomic<int>> runs(members * tasks_each);
      std::vector<int64_t> first_of(members, -1);
      pool.share_tasks(members, tasks_each, [&](int member, int owner, int64_t task) {
        ++runs[owner * tasks_each + task];
        if (first_of[member] < 0) first_of[member] = owner * tasks_each + task;
      });
      for (const auto& count : runs) EXPECT_EQ(count, 1);
      for (int member = 0; member < members; ++member) EXPECT_EQ(first_of[member], member * tasks_each);
    }
  }
}

TEST(ThreadPool, TheTasksOfAStalledMemberAreTakenByAnother) {
  constexpr int64_t kTasksEach = 5;
  ThreadPool pool(2);
  std::atomic<int64_t> done_by_caller = 0;
  pool.share_tasks(2, kTasksEach, [&](int member, int /*owner*/, int64_t /*task*/) {
    if (member == 0) ++done_by_caller;
    while (member == 1 && done_by_caller < 2 * kTasksEach - 1) std::this_thread::yield();
  });
  EXPECT_EQ(done_by_caller, 2 * kTasksEach - 1);
}

}  // namespace
}  // namespace cntk
