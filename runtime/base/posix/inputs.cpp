#include "base/inputs.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <mutex>
#include <set>

#include "base/error.h"

namespace cntk {
namespace {

/// A new file may get the number of one that has been removed, but not its time as well.
using Identity = std::array<int64_t, 4>;

Identity identity_of(const struct stat& file) {
  return {static_cast<int64_t>(file.st_dev), static_cast<int64_t>(file.st_ino), file.st_mtim.tv_sec,
          file.st_mtim.tv_nsec};
}

std::atomic<bool> is_protecting = false;
std::mutex mutex;
std::set<Identity> inputs;

void note(const struct stat& file) {
  const std::scoped_lock lock(mutex);
  if (S_ISREG(file.st_mode)) inputs.insert(identity_of(file));
}

bool is_input(const std::string& path) {
  struct stat file{};
  if (!is_protecting || stat(path.c_str(), &file) != 0) return false;
  const std::scoped_lock lock(mutex);
  return inputs.contains(identity_of(file));
}

}  // namespace

void protect_inputs() { is_protecting = true; }

void note_input(const std::string& path) {
  if (struct stat file{}; is_protecting && stat(path.c_str(), &file) == 0) note(file);
}

void note_input(std::FILE* stream) {
  if (struct stat file{}; is_protecting && fstat(fileno(stream), &file) == 0) note(file);
}

void forget_input(const std::string& path) {
  struct stat file{};
  if (!is_protecting || stat(path.c_str(), &file) != 0) return;
  const std::scoped_lock lock(mutex);
  inputs.erase(identity_of(file));
}

// Root may write to any file, so the bits are looked at too.
bool is_read_only(const std::string& path) {
  struct stat file{};
  if (stat(path.c_str(), &file) != 0 || !S_ISREG(file.st_mode)) return false;
  return (file.st_mode & (S_IWUSR | S_IWGRP | S_IWOTH)) == 0 ||
         (faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0 && errno == EACCES);
}

void check_may_replace(const std::string& path) {
  if (is_input(path)) fail("{}: the output would overwrite this file, which is being read", path);
  if (is_read_only(path)) fail("{}: can't be written: it is read-only", path);
}

}  // namespace cntk
