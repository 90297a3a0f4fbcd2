#pragma once

#include <string>

namespace cntk {

/// A file that one holder has at a time, and that goes with it. A holder that is killed leaves the file, but unlocked.
/// On a file system without locks, everyone gets it.
class FileLock {
 public:
  /// Does not wait. Fails if the file can't be made.
  explicit FileLock(std::string path);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

  /// False if someone else has it.
  bool is_held() const { return descriptor_ >= 0; }

 private:
  std::string path_;
  int descriptor_ = -1;
  int fork_depth_;
};

}  // namespace cntk
