#include "base/file_lock.h"

#include <cerrno>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "base/fork.h"
#include "base/output.h"
#include "base/platform.h"

namespace cntk {

FileLock::FileLock(std::string path) : path_(std::move(path)), fork_depth_(fork_depth()) {
  for (std::string folder = parent_of(path_); folder != parent_of(folder) && !file_exists(folder);
       folder = parent_of(folder))
    new_folders_.push_back(folder);
  // The last holder may remove the folders between the two steps.
  constexpr int kTries = 3;
  for (int tries = 0; tries < kTries; ++tries) {
    make_folders_for(path_);
    descriptor_ = platform::lock_file(path_);
    if (is_held() || errno == EWOULDBLOCK) return;
  }
  fail("{}: can't be written: {}", path_, last_system_error());
}

FileLock::~FileLock() {
  if (!is_held()) return;
  const bool is_owner = fork_depth_ == fork_depth();
  platform::unlock_file(descriptor_, is_owner ? path_ : "");
  if (!is_owner) return;
  for (const std::string& folder : new_folders_) try_to_remove(folder);
}

std::unique_ptr<FileLock> lock_run(const std::string& path) {
  auto lock = std::make_unique<FileLock>(path + ".lock");
  if (!lock->is_held()) fail("{}: another run is training to this path; give each run its own", path);
  return lock;
}

}  // namespace cntk
