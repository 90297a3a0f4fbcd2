#include "base/cache_folder.h"

#include <sys/random.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace cntk {
namespace {

/// Of two processes that do so at once, one succeeds, and both then read its file.
void make_secret(const std::string& path, std::span<uint8_t> room) {
  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), ignored);
  std::string temporary = path + ".XXXXXX";
  const int file = mkstemp(temporary.data());
  if (file < 0) return;
  if (getentropy(room.data(), room.size()) == 0 && write(file, room.data(), room.size()) == std::ssize(room) &&
      fsync(file) == 0)
    std::filesystem::create_hard_link(temporary, path, ignored);
  close(file);
  unlink(temporary.c_str());
}

}  // namespace

std::string cache_folder() {
  // NOLINTBEGIN(concurrency-mt-unsafe): we never set any
  if (const char* folder = std::getenv("CNTK_CACHE")) return folder;
  if (const char* folder = std::getenv("XDG_CACHE_HOME"); folder != nullptr && *folder != 0)
    return std::string(folder) + "/cntk";
  const char* home = std::getenv("HOME");
  // NOLINTEND(concurrency-mt-unsafe)
  return home == nullptr ? "" : std::string(home) + "/.cache/cntk";
}

bool read_secret(const std::string& name, std::span<uint8_t> secret, bool makes_one) {
  const std::string folder = cache_folder();
  if (folder.empty()) return false;
  const std::string path = folder + "/" + name;
  if (makes_one && access(path.c_str(), F_OK) != 0) make_secret(path, secret);
  return std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(secret.data()), std::ssize(secret)).good();
}

}  // namespace cntk
