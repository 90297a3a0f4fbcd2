#include "data/formats/paths.h"

#include <algorithm>
#include <filesystem>

#include "base/ascii.h"
#include "base/error.h"
#include "base/text.h"

namespace cntk::data {

std::string extension_of(std::string_view path) {
  std::string extension = std::filesystem::path(path).extension();
  std::ranges::transform(extension, extension.begin(), ascii::to_lower);
  return extension;
}

std::string ListedPaths::find(std::string_view listed) const {
  namespace fs = std::filesystem;
  std::string path(listed);
  std::ranges::replace(path, '\\', '/');
  const std::string folder = list_.substr(0, list_.rfind('/') + 1);
  if (path.starts_with(".../")) return folder + path.substr(4);
  std::error_code ignored;
  if (path.starts_with('/') || folder.empty() || !fs::exists(folder + path, ignored)) return path;
  if (!fs::exists(path, ignored)) return folder + path;
  if (!has_warned_ && !fs::equivalent(path, folder + path, ignored) && !has_warned_.exchange(true)) {
    warn_(
        format("{}: {} means the file in the current folder, as in CNTK, but there is one beside the list too; for "
               "that, write {}",
               list_, quote(path), quote(".../" + path)));
  }
  return path;
}

}  // namespace cntk::data
