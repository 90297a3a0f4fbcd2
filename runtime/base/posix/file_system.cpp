#include "base/file_system.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "base/platform.h"
#include "base/system.h"

namespace cntk {
namespace {

namespace fs = std::filesystem;

FileStatus described(const struct stat& file) {
  constexpr int64_t kBillion = 1'000'000'000;
  // A time after the year 2262 wraps round.
  const uint64_t modified = static_cast<uint64_t>(file.st_mtim.tv_sec) * kBillion + file.st_mtim.tv_nsec;
  return {S_ISREG(file.st_mode)   ? FileKind::regular
          : S_ISDIR(file.st_mode) ? FileKind::folder
                                  : FileKind::other,
          file.st_size,
          static_cast<int64_t>(modified),
          {file.st_dev, file.st_ino}};
}

bool succeeded(const std::error_code& error) {
  if (error) errno = error.value();
  return !error;
}

}  // namespace

bool is_absolute_path(std::string_view path) { return path.starts_with('/'); }

FileStatus status_of(const std::string& path) {
  struct stat file{};
  return stat(path.c_str(), &file) == 0 ? described(file) : FileStatus{};
}

FileStatus status_of(std::FILE* stream) {
  struct stat file{};
  return fstat(fileno(stream), &file) == 0 ? described(file) : FileStatus{};
}

// Root may write to any file, so the bits are looked at too.
bool is_read_only(const std::string& path) {
  struct stat file{};
  if (stat(path.c_str(), &file) != 0 || !S_ISREG(file.st_mode)) return false;
  return (file.st_mode & (S_IWUSR | S_IWGRP | S_IWOTH)) == 0 ||
         (faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0 && errno == EACCES);
}

std::string absolute_path(const std::string& path) {
  std::error_code error;
  const fs::path absolute = fs::absolute(path, error);
  return error ? path : absolute.string();
}

std::string resolved_path(const std::string& path) {
  std::error_code error;
  const fs::path resolved = fs::weakly_canonical(absolute_path(path), error);
  return succeeded(error) ? resolved.string() : "";
}

std::string system_path(const std::string& path) { return path; }

bool make_folders(const std::string& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  return succeeded(error);
}

bool enter_folder(const std::string& folder) { return chdir(folder.c_str()) == 0; }

bool try_to_remove(const std::string& path) { return std::remove(path.c_str()) == 0; }

OpenFile open_file(const std::string& path, Access access) {
  return {std::fopen(path.c_str(), std::array{"re", "we", "ae"}.at(static_cast<size_t>(access))), std::fclose};
}

bool seek(std::FILE* stream, int64_t offset) { return fseeko(stream, offset, SEEK_SET) == 0; }

size_t read_line(std::FILE* stream, std::span<char> room) {
  size_t count = 0;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): one thread reads the file
  for (int byte = 0; count < room.size() && byte != '\n' && (byte = getc_unlocked(stream)) != EOF;)
    room[count++] = static_cast<char>(byte);
  return count;
}

namespace platform {

constexpr std::string_view kSeparators = "/";

std::optional<std::vector<FolderEntry>> entries_of(const std::string& folder) {
  std::vector<FolderEntry> entries;
  std::error_code error;
  for (fs::directory_iterator item(folder, error); !error && item != fs::directory_iterator(); item.increment(error)) {
    std::error_code ignored;
    entries.push_back({item->path().filename(),
                       item->is_regular_file(ignored) ? FileKind::regular : status_of(item->path()).kind,
                       item->is_symlink(ignored)});
  }
  return succeeded(error) ? std::optional(std::move(entries)) : std::nullopt;
}

void* map_file(std::FILE* file, size_t size) {
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file), 0);
  return address == MAP_FAILED ? nullptr : address;
}

void unmap_file(void* address, size_t size) { munmap(address, size); }

void evict(std::string_view part) {
  const size_t into_page = reinterpret_cast<uintptr_t>(part.data()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<char*>(part.data()) - into_page, part.size() + into_page, MADV_DONTNEED);
}

int lock_file(const std::string& path) {
  constexpr mode_t kMode = 0666;
  while (true) {
    const int descriptor = open(path.c_str(), O_CREAT | O_RDWR | O_CLOEXEC, kMode);
    if (descriptor < 0) return -1;
    const bool is_taken = flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    // The last holder may have removed the file since it was opened.
    struct stat file{};
    if (!is_taken && fstat(descriptor, &file) == 0 && file.st_nlink > 0) return descriptor;
    close(descriptor);
    errno = EWOULDBLOCK;
    if (is_taken) return -1;
  }
}

void unlock_file(int descriptor, const std::string& path) {
  if (!path.empty()) unlink(path.c_str());
  close(descriptor);
}

void make_secret_file(const std::string& path, std::span<uint8_t> room) {
  std::string temporary = path + ".XXXXXX";
  const int file = mkstemp(temporary.data());
  if (file < 0) return;
  std::error_code ignored;
  if (getentropy(room.data(), room.size()) == 0 && write(file, room.data(), room.size()) == std::ssize(room) &&
      fsync(file) == 0)
    fs::create_hard_link(temporary, path, ignored);
  close(file);
  unlink(temporary.c_str());
}

OpenFile open_scratch_file(const std::string& folder) {
  std::string name = join_paths(folder, ".cntk-XXXXXX");
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor >= 0) unlink(name.c_str());
  return {descriptor < 0 ? nullptr : fdopen(descriptor, "w+b"), std::fclose};
}

std::string temporary_folder() {
  const std::string folder = environment_variable("TMPDIR").value_or("");
  return folder.empty() ? "/tmp" : folder;
}

std::string user_cache_folder() {
  if (const auto folder = environment_variable("XDG_CACHE_HOME"); folder && !folder->empty()) return *folder;
  const auto home = environment_variable("HOME");
  return home ? *home + "/.cache" : "";
}

}  // namespace platform
}  // namespace cntk
