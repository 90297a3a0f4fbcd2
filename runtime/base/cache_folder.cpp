#include "base/cache_folder.h"

#include "base/platform.h"
#include "base/system.h"

namespace cntk {

std::string cache_folder() {
  if (const auto folder = environment_variable("CNTK_CACHE")) return *folder;
  const std::string folder = platform::user_cache_folder();
  return folder.empty() ? "" : join_paths(folder, "cntk");
}

// Of two processes that make one at once, one succeeds, and both then read its file.
bool read_secret(const std::string& name, std::span<uint8_t> secret, bool makes_one) {
  const std::string folder = cache_folder();
  if (folder.empty()) return false;
  const std::string path = join_paths(folder, name);
  if (makes_one && !file_exists(path) && make_folders(folder)) platform::make_secret_file(path, secret);
  const OpenFile file = open_file(path);
  return file && std::fread(secret.data(), secret.size(), 1, file.get()) == 1;
}

}  // namespace cntk
