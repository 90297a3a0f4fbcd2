#include "base/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "base/fork.h"
#include "base/output.h"

namespace cntk {

namespace fs = std::filesystem;

FileLock::FileLock(std::string path) : path_(std::move(path)), fork_depth_(fork_depth()) {
  constexpr mode_t kMode = 0666;
  for (fs::path folder = fs::path(path_).parent_path(); !folder.empty() && access(folder.c_str(), F_OK) != 0;
       folder = folder.parent_path())
    new_folders_.push_back(folder);
  while (true) {
    make_folders_for(path_);
    descriptor_ = open(path_.c_str(), O_CREAT | O_RDWR | O_CLOEXEC, kMode);
    if (descriptor_ < 0) fail("{}: can't be written: {}", path_, last_system_error());
    const bool is_taken = flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    // The last holder may have removed the file since it was opened.
    struct stat file{};
    if (!is_taken && fstat(descriptor_, &file) == 0 && file.st_nlink > 0) return;
    close(std::exchange(descriptor_, -1));
    if (is_taken) return;
  }
}

FileLock::~FileLock() {
  if (!is_held()) return;
  if (fork_depth_ == fork_depth()) {
    unlink(path_.c_str());
    for (const std::string& folder : new_folders_) rmdir(folder.c_str());
  }
  close(descriptor_);
}

std::unique_ptr<FileLock> lock_run(const std::string& path) {
  auto lock = std::make_unique<FileLock>(path + ".lock");
  if (!lock->is_held()) fail("{}: another run is training to this path; give each run its own", path);
  return lock;
}

}  // namespace cntk
