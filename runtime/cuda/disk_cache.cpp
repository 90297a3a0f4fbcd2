#include "cuda/disk_cache.h"

#include <algorithm>
#include <filesystem>
#include <vector>

#include "base/cache_folder.h"
#include "base/error.h"
#include "base/file.h"

namespace cntk::cuda {
namespace {

namespace fs = std::filesystem;

std::string hash_of(std::string_view text) { return cntk::format("{:016x}", std::hash<std::string_view>{}(text)); }

void forget_oldest(const fs::path& folder) {
  constexpr size_t kMostFiles = 4096;
  std::vector<fs::directory_entry> files;
  for (const fs::directory_entry& file : fs::directory_iterator(folder)) {
    if (file.path().extension() == ".kernel") files.push_back(file);
  }
  if (files.size() <= kMostFiles) return;
  std::vector<std::pair<fs::file_time_type, fs::path>> by_age;
  by_age.reserve(files.size());
  for (const fs::directory_entry& file : files) by_age.emplace_back(file.last_write_time(), file.path());
  std::ranges::sort(by_age);
  for (size_t i = 0; i < kMostFiles / 2; ++i) fs::remove(by_age[i].second);
}

}  // namespace

// A file holds the key, the result's hash, and the result. So neither a clash of names nor damage can give a wrong one.
std::string cached_on_disk(const std::string& key, const std::function<std::string()>& make) {
  const fs::path folder = cache_folder();
  if (folder.empty()) return make();
  const std::string name = hash_of(key);
  const fs::path path = folder / (name + ".kernel");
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
    fs::create_directories(folder);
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
