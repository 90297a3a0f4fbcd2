#include "cuda/disk_cache.h"

#include <algorithm>
#include <vector>

#include "base/cache_folder.h"
#include "base/error.h"
#include "base/file.h"
#include "base/file_system.h"

namespace cntk::cuda {
namespace {

std::string hash_of(std::string_view text) { return cntk::format("{:016x}", std::hash<std::string_view>{}(text)); }

void forget_oldest(const std::string& folder) {
  constexpr size_t kMostFiles = 4096;
  std::vector<std::pair<int64_t, std::string>> by_age;
  for (const FolderEntry& file : list_folder(folder).value_or(std::vector<FolderEntry>{})) {
    if (file.name.ends_with(".kernel")) by_age.emplace_back(0, join_paths(folder, file.name));
  }
  if (by_age.size() <= kMostFiles) return;
  for (auto& [time, path] : by_age) time = status_of(path).modified;
  std::ranges::sort(by_age);
  for (size_t i = 0; i < kMostFiles / 2; ++i) try_to_remove(by_age[i].second);
}

}  // namespace

// A file holds the key, the result's hash, and the result. So neither a clash of names nor damage can give a wrong one.
std::string cached_on_disk(const std::string& key, const std::function<std::string()>& make) {
  const std::string folder = cache_folder();
  if (folder.empty()) return make();
  const std::string name = hash_of(key);
  const std::string path = join_paths(folder, name + ".kernel");
  // NOLINTBEGIN(bugprone-empty-catch): see the contract
  try {
    const MappedFile file(path);
    const std::string_view result = file.bytes().substr(key.size() + name.size());
    if (file.bytes().starts_with(key + hash_of(result))) return std::string(result);
  } catch (const std::exception&) {
  }
  std::string result = make();
  if (result.empty()) return result;
  try {
    make_folders(folder);
    forget_oldest(folder);
    AtomicFile file(path);
    file.write(key + hash_of(result) + result);
    file.commit();
  } catch (const std::exception&) {
  }
  // NOLINTEND(bugprone-empty-catch)
  return result;
}

}  // namespace cntk::cuda
