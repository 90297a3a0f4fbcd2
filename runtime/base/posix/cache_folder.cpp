#include "base/cache_folder.h"

#include <cstdlib>

namespace cntk {

std::string cache_folder() {
  // NOLINTBEGIN(concurrency-mt-unsafe): we never set any
  if (const char* folder = std::getenv("CNTK_CACHE")) return folder;
  if (const char* folder = std::getenv("XDG_CACHE_HOME"); folder != nullptr && *folder != 0)
    return std::string(folder) + "/cntk";
  const char* home = std::getenv("HOME");
  // NOLINTEND(concurrency-mt-unsafe)
  return home == nullptr ? "" : std::string(home) + "/.cache/cntk";
}

}  // namespace cntk
