#include "base/file.h"

#include <cerrno>
#include <system_error>

#include "base/error.h"
#include "base/inputs.h"
#include "base/platform.h"

namespace cntk {
namespace {

struct Unmap {
  std::string path;
  FileStatus opened;
  void operator()(void* mapped) const { platform::unmap_file(mapped, opened.size); }
};

}  // namespace

std::string last_system_error() { return std::generic_category().message(errno); }

MappedFile::MappedFile(const std::string& path) {
  // Opening a pipe would wait for its writer.
  if (const FileKind kind = status_of(path).kind; kind == FileKind::folder || kind == FileKind::other)
    fail("{}: is {}", path, kind == FileKind::folder ? "a folder" : "not a regular file");
  const OpenFile file = open_file(path);
  const FileStatus status = file ? status_of(file.get()) : FileStatus{};
  if (status.kind == FileKind::missing) fail("{}: can't be opened: {}", path, last_system_error());
  note_input(file.get());
  size_ = status.size;
  if (size_ == 0) return;
  void* address = platform::map_file(file.get(), size_);
  if (address == nullptr) fail("{}: can't be read: {}", path, last_system_error());
  mapping_ = {address, Unmap{absolute_path(path), status}};
}

void FileBytes::evict(std::string_view part) const {
  if (std::get_deleter<Unmap>(owner) != nullptr) platform::evict(part);
}

void expect_unchanged(const FileBytes& file) {
  const Unmap* mapping = std::get_deleter<Unmap>(file.owner);
  if (mapping == nullptr) return;
  const FileStatus now = status_of(mapping->path);
  const FileStatus& then = mapping->opened;
  // A file that has been removed, or had another renamed over it, keeps its bytes.
  if (now.identity == then.identity && (now.size != then.size || now.modified != then.modified))
    fail("{}: the file has changed since it was loaded", mapping->path);
}

void AtomicFile::fail_to_write() const { fail("{}: can't be written: {}", path_, last_system_error()); }

}  // namespace cntk
