// What we take from the process that we run in, and what we leave alone.
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <climits>
#include <filesystem>
#include <map>

#include "base/file_lock.h"
#include "base/output.h"
#include "base/system.h"
#include "base/thread_pool.h"

namespace cntk {
namespace {

std::string scratch_folder() { return testing::TempDir() + "host-" + std::to_string(getpid()); }

int quota_with(const std::string& groups, const std::map<std::string, std::string>& files) {
  const std::string root = scratch_folder();
  write_file(root + "/proc/self/cgroup", groups);
  for (const auto& [name, text] : files) write_file(std::filesystem::path(root) / "sys/fs/cgroup" / name, text);
  const int quota = cpu_quota(root);
  std::filesystem::remove_all(root);
  return quota;
}

TEST(CpuQuota, IsTheLeastOfTheGroupsAboveUsRoundedUp) {
  EXPECT_EQ(quota_with("0::/\n", {{"cpu.max", "250000 100000\n"}}), 3);
  EXPECT_EQ(quota_with("0::/\n", {{"cpu.max", "10000 100000\n"}}), 1);
  EXPECT_EQ(quota_with("0::/pod/box\n", {{"pod/cpu.max", "200000 50000\n"}, {"pod/box/cpu.max", "max 100000\n"}}), 4);
  EXPECT_EQ(quota_with("5:cpuset:/\n4:cpu,cpuacct:/docker/1a2b\n",
                       {{"cpu/cpu.cfs_quota_us", "200000\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}),
            2);
}

TEST(CpuQuota, MayBeAbsent) {
  EXPECT_EQ(quota_with("0::/\n", {{"cpu.max", "max 100000\n"}}), INT_MAX);
  EXPECT_EQ(quota_with("1:cpu:/\n", {{"cpu/cpu.cfs_quota_us", "-1\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}),
            INT_MAX);
  EXPECT_EQ(quota_with("", {}), INT_MAX);
}

/// The status of a child that exits with what `work` returns.
template <class Work>
int in_child(const Work& work) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(work());
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

TEST(Fork, APoolRunsAndEndsInTheChild) {
  auto pool = std::make_unique<ThreadPool>(3);
  const auto sum_of_members = [&] {
    std::atomic<int> sum = 0;
    pool->run(3, [&](int member) { sum += member + 1; });
    return sum.load();
  };
  EXPECT_EQ(sum_of_members(), 6);
  EXPECT_EQ(in_child(sum_of_members), 6);
  EXPECT_EQ(in_child([&] { return pool.reset(), 7; }), 7);
  EXPECT_EQ(sum_of_members(), 6);
}

TEST(FileLock, HasOneHolderWhomAChildDoesNotRelease) {
  const std::string path = scratch_folder() + ".lock";
  auto first = std::make_unique<FileLock>(path);
  EXPECT_TRUE(first->is_held());
  EXPECT_EQ(in_child([&] { return first.reset(), 0; }), 0);
  EXPECT_FALSE(FileLock(path).is_held());
  first.reset();
  EXPECT_FALSE(std::filesystem::exists(path));
  EXPECT_TRUE(FileLock(path).is_held());
}

}  // namespace
}  // namespace cntk
