#include "base/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "base/fork.h"

namespace cntk {

FileLock::FileLock(std::string path) : path_(std::move(path)), fork_depth_(fork_depth()) {
  constexpr mode_t kMode = 0666;
  while (true) {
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
  if (fork_depth_ == fork_depth()) unlink(path_.c_str());
  close(descriptor_);
}

}  // namespace cntk
