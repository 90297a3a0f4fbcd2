#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#include <system_error>

#include "base/error.h"
#include "base/inputs.h"

namespace cntk {
namespace {

struct Unmap {
  size_t size;
  std::string path;
  struct stat opened;
  void operator()(void* mapped) const { munmap(mapped, size); }
};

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

std::string last_system_error() { return std::generic_category().message(errno); }

MappedFile::MappedFile(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  struct stat status{};
  if (!file || fstat(fileno(file.get()), &status) != 0) fail("{}: can't be opened: {}", path, last_system_error());
  if (!S_ISREG(status.st_mode)) fail("{}: is {}", path, S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  note_input(file.get());
  size_ = status.st_size;
  if (size_ == 0) return;
  void* address = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
  if (address == MAP_FAILED) fail("{}: can't be read: {}", path, last_system_error());
  std::error_code ignored;
  mapping_ = {address, Unmap{size_, std::filesystem::absolute(path, ignored), status}};
}

void FileBytes::evict(std::string_view part) const {
  if (std::get_deleter<Unmap>(owner) == nullptr) return;
  const size_t into_page = reinterpret_cast<uintptr_t>(part.data()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<char*>(part.data()) - into_page, part.size() + into_page, MADV_DONTNEED);
}

void expect_unchanged(const FileBytes& file) {
  const Unmap* mapping = std::get_deleter<Unmap>(file.owner);
  struct stat now{};
  // A file that has been removed, or had another renamed over it, keeps its bytes.
  if (mapping == nullptr || stat(mapping->path.c_str(), &now) != 0) return;
  const struct stat& then = mapping->opened;
  if (now.st_dev != then.st_dev || now.st_ino != then.st_ino) return;
  if (now.st_size != then.st_size || now.st_mtim.tv_sec != then.st_mtim.tv_sec ||
      now.st_mtim.tv_nsec != then.st_mtim.tv_nsec)
    fail("{}: the file has changed since it was loaded", mapping->path);
}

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
    std::error_code ignored;  // A path that can't be resolved can't be opened either, and that says why.
    const auto target = std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
    target_ = target;
    temporary_ = format("{}.{}.partial", target_, syscall(SYS_gettid));
    unlink(temporary_.c_str());  // A killed process may have left it, and in a container each has the same number.
    descriptor_ = open(target.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kMode);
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

void AtomicFile::fail_to_write() const { fail("{}: can't be written: {}", path_, last_system_error()); }

}  // namespace cntk
