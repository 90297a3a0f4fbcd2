#pragma once

#include <memory>
#include <string>
#include <vector>

namespace cntk {

/// A file that one holder has at a time, and that goes with it. A holder that is killed leaves the file, but unlocked.
/// On a file system without locks, everyone gets it.
class FileLock {
 public:
  /// Does not wait. Fails if the file can't be made. Folders that are made for it go with it, if they are empty.
  explicit FileLock(std::string path);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

  /// False if someone else has it.
  bool is_held() const { return descriptor_ >= 0; }

 private:
  std::string path_;
  std::vector<std::string> new_folders_;  // innermost first
  int descriptor_ = -1;
  int fork_depth_;
};

/// Locks `path`.lock, for a training run that writes `path`. Fails if another run has.
std::unique_ptr<FileLock> lock_run(const std::string& path);

}  // namespace cntk
