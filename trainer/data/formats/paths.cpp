#include "data/formats/paths.h"

#include <algorithm>

#include "base/ascii.h"
#include "base/error.h"
#include "base/file_system.h"
#include "base/text.h"

namespace cntk::data {

std::string extension_of(std::string_view path) {
  std::string extension = file_extension_of(path);
  std::ranges::transform(extension, extension.begin(), ascii::to_lower);
  return extension;
}

std::string ListedPaths::find(std::string_view listed) const {
  std::string path(listed);
  std::ranges::replace(path, '\\', '/');
  const std::string folder = parent_of(list_);
  if (path.starts_with(".../"))
    return join_paths(folder, path.substr(std::min(path.find_first_not_of('/', 3), path.size())));
  std::string beside = join_paths(folder, path);
  if (beside == path || !file_exists(beside)) return path;
  if (!file_exists(path)) return beside;
  if (!has_warned_ && !is_same_file(path, beside) && !has_warned_.exchange(true)) {
    warn_(
        format("{}: {} means the file in the current folder, as in CNTK, but there is one beside the list too; for "
               "that, write {}",
               list_, quote(path), quote(".../" + path)));
  }
  return path;
}

}  // namespace cntk::data
