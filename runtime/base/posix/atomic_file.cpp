#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>

#include "base/error.h"
#include "base/file.h"
#include "base/file_system.h"
#include "base/inputs.h"

namespace cntk {
namespace {

/// The descriptor of this process that a path such as /dev/stdout stands for, or -1.
int descriptor_named(std::filesystem::path path) {
  namespace fs = std::filesystem;
  std::error_code error;
  for (path = fs::absolute(path, error); fs::is_symlink(path, error);
       path = path.parent_path() / fs::read_symlink(path, error)) {
    if (fs::equivalent(path.parent_path(), "/proc/self/fd", error)) return std::stoi(path.filename());
  }
  return -1;
}

}  // namespace

AtomicFile::AtomicFile(const std::string& path) : path_(path) {
  constexpr mode_t kMode = 0666;
  struct stat existing{};
  const bool exists = stat(path.c_str(), &existing) == 0;
  // It may be a file that the shell has opened, and that others write too.
  if (const int inherited = exists ? descriptor_named(path) : -1; inherited >= 0) {
    descriptor_ = fcntl(inherited, F_DUPFD_CLOEXEC, 0);
  } else if (exists && !S_ISREG(existing.st_mode)) {
    descriptor_ = open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  } else {
    check_may_replace(path);
    target_ = resolved_path(path);
    if (target_.empty()) fail_to_write();
    temporary_ = format("{}.{}.partial", target_, syscall(SYS_gettid));
    unlink(temporary_.c_str());  // A killed process may have left it, and in a container each has the same number.
    descriptor_ = open(parent_of(target_).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kMode);
    if (descriptor_ < 0) {
      descriptor_ = open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, kMode);
      named_ = descriptor_ >= 0;
    }
    if (descriptor_ >= 0 && exists) fchmod(descriptor_, existing.st_mode);
  }
  if (descriptor_ < 0) fail_to_write();
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (named_) unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail_to_write();
    if (written > 0) bytes.remove_prefix(written);
  }
}

void AtomicFile::commit() {
  if (target_.empty()) return;
  check_may_replace(path_);  // It may have been read meanwhile.
  if (fdatasync(descriptor_) != 0) fail_to_write();
  if (!named_) {
    const std::string self = format("/proc/self/fd/{}", descriptor_);
    const auto link_as = [&](const std::string& name) {
      return linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
    };
    // Only a rename replaces a file, so only then is there a moment with a second name.
    if (link_as(target_)) return;
    if (!link_as(temporary_)) fail_to_write();
    named_ = true;
  }
  if (rename(temporary_.c_str(), target_.c_str()) != 0) fail_to_write();
  named_ = false;
}

}  // namespace cntk
