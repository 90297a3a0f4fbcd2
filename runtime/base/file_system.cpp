#include "base/file_system.h"

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "base/error.h"
#include "base/file.h"
#include "base/platform.h"

namespace cntk {

using platform::kSeparators;

std::string parent_of(std::string_view path) {
  const std::string_view with_separators = path.substr(0, path.find_last_of(kSeparators) + 1);
  const std::string_view bare = path.substr(0, with_separators.find_last_not_of(kSeparators) + 1);
  // A root keeps its separator.
  return std::string(is_absolute_path(bare) == is_absolute_path(with_separators) ? bare : with_separators);
}

std::string file_name_of(std::string_view path) { return std::string(path.substr(path.find_last_of(kSeparators) + 1)); }

std::string file_extension_of(std::string_view path) {
  const std::string name = file_name_of(path);
  const size_t dot = name.rfind('.');
  return dot == std::string::npos || dot == 0 || name == ".." ? "" : name.substr(dot);
}

std::string join_paths(std::string_view folder, std::string_view name) {
  if (folder.empty() || is_absolute_path(name)) return std::string(name);
  return format("{}{}{}", folder, kSeparators.find(folder.back()) == std::string_view::npos ? "/" : "", name);
}

bool is_below(std::string_view path, std::string_view folder) {
  const auto normal = [](std::string_view text) { return std::filesystem::path(text).lexically_normal(); };
  const std::filesystem::path relative = normal(path).lexically_relative(normal(folder));
  return !path.empty() && !folder.empty() && !relative.empty() && *relative.begin() != "..";
}

bool is_same_file(const std::string& a, const std::string& b) {
  const FileStatus first = status_of(a);
  return (first.kind == FileKind::regular || first.kind == FileKind::folder) && first.identity == status_of(b).identity;
}

std::optional<std::vector<FolderEntry>> list_folder(const std::string& folder) {
  std::optional<std::vector<FolderEntry>> entries = platform::entries_of(folder.empty() ? "." : folder);
  if (entries) std::ranges::sort(*entries, {}, &FolderEntry::name);
  return entries;
}

void remove_file(const std::string& path) {
  if (!try_to_remove(path) && errno != ENOENT && errno != ENOTDIR)
    fail("{}: can't be removed: {}", path, last_system_error());
}

}  // namespace cntk
