#include <algorithm>
#include <charconv>
#include <climits>
#include <filesystem>
#include <fstream>

#include "base/system.h"
#include "base/tensor.h"

namespace cntk {
namespace {

namespace fs = std::filesystem;

/// 0 if the file is missing, or that word is no number.
int64_t number_in(const fs::path& path, int position = 0) {
  std::ifstream file(path);
  std::string word;
  for (int i = 0; i <= position; ++i) file >> word;
  int64_t number = 0;
  std::from_chars(word.data(), word.data() + word.size(), number);
  return number;
}

int64_t quota_of_group(const fs::path& group, bool is_version_2) {
  const int64_t time = number_in(group / (is_version_2 ? "cpu.max" : "cpu.cfs_quota_us"));
  if (time <= 0) return INT_MAX;
  const int64_t period = is_version_2 ? number_in(group / "cpu.max", 1) : number_in(group / "cpu.cfs_period_us");
  return period > 0 ? ceil_div(time, period) : INT_MAX;
}

}  // namespace

// A line is NUMBER:CONTROLLERS:PATH, with no controllers in version 2. Each group above ours limits us too. A container
// often has its own group mounted as the top one, while the path is still the host's.
int cpu_quota(const std::string& root) {
  std::ifstream groups(root + "/proc/self/cgroup");
  int64_t cores = INT_MAX;
  for (std::string number, controllers, path;
       std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    const bool is_version_2 = controllers.empty();
    if (!is_version_2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    fs::path group = root + (is_version_2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    cores = std::min(cores, quota_of_group(group, is_version_2));
    for (const fs::path& part : fs::path(path).relative_path())
      cores = std::min(cores, quota_of_group(group /= part, is_version_2));
  }
  return static_cast<int>(cores);
}

}  // namespace cntk
