#include "base/file_system.h"

#include "base/windows/win32.h"
// These need windows.h.
#include <bcrypt.h>
#include <io.h>

#include <cerrno>
#include <cstring>

#include "base/error.h"
#include "base/platform.h"
#include "base/system.h"

namespace cntk {
namespace {

using win32::check;
using win32::handle_of;
using win32::long_path;
using win32::open_descriptor;

uint64_t joined(DWORD high, DWORD low) { return uint64_t{high} << 32U | low; }

FileStatus described(HANDLE handle) {
  if (handle == INVALID_HANDLE_VALUE) return {};
  if (GetFileType(handle) != FILE_TYPE_DISK) return {FileKind::other};
  BY_HANDLE_FILE_INFORMATION file{};
  if (!check(GetFileInformationByHandle(handle, &file))) return {};
  // Windows counts hundreds of nanoseconds since 1601.
  constexpr uint64_t kTicksBefore1970 = 116'444'736'000'000'000;
  const uint64_t ticks = joined(file.ftLastWriteTime.dwHighDateTime, file.ftLastWriteTime.dwLowDateTime);
  return {(file.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0 ? FileKind::folder : FileKind::regular,
          static_cast<int64_t>(joined(file.nFileSizeHigh, file.nFileSizeLow)),
          static_cast<int64_t>((ticks - kTicksBefore1970) * 100),
          {file.dwVolumeSerialNumber, joined(file.nFileIndexHigh, file.nFileIndexLow)}};
}

/// What `ask` says of a file or folder; or an empty result, with errno set.
template <class Ask>
auto asked_of(const std::string& path, const Ask& ask) -> decltype(ask(nullptr)) {
  const int descriptor = open_descriptor(path, 0, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS);
  if (descriptor < 0) return {};
  auto answer = ask(handle_of(descriptor));
  _close(descriptor);
  return answer;
}

OpenFile stream_of(int descriptor, const char* mode) {
  std::FILE* stream = descriptor < 0 ? nullptr : _fdopen(descriptor, mode);
  if (descriptor >= 0 && stream == nullptr) _close(descriptor);
  return {stream, std::fclose};
}

bool fill_at_random(void* room, size_t size) {
  return BCryptGenRandom(nullptr, static_cast<PUCHAR>(room), size, BCRYPT_USE_SYSTEM_PREFERRED_RNG) == 0;
}

std::string with_random_ending(const std::string& path) {
  uint64_t number = 0;
  fill_at_random(&number, sizeof number);
  return format("{}.{:016x}", path, number);
}

}  // namespace

bool is_absolute_path(std::string_view path) {
  if (path.size() > 1 && path[1] == ':') path.remove_prefix(2);
  return path.starts_with('/') || path.starts_with('\\');
}

FileStatus status_of(const std::string& path) {
  // To open a pipe would use up one of its connections.
  return long_path(path).starts_with(LR"(\\.\)") ? FileStatus{FileKind::other} : asked_of(path, described);
}

FileStatus status_of(std::FILE* stream) { return described(handle_of(_fileno(stream))); }

bool is_read_only(const std::string& path) {
  return is_regular_file(path) && (GetFileAttributesW(long_path(path).c_str()) & FILE_ATTRIBUTE_READONLY) != 0;
}

std::string absolute_path(const std::string& path) {
  const std::wstring full = long_path(path.empty() ? "." : path);
  return full.empty() ? path : win32::plain_path(full);
}

std::string resolved_path(const std::string& path) {
  const std::string absolute = absolute_path(path);
  const std::wstring resolved = asked_of(absolute, [](HANDLE file) {
    return win32::text_from([&](wchar_t* room, DWORD size) { return GetFinalPathNameByHandleW(file, room, size, 0); });
  });
  if (!resolved.empty()) return win32::plain_path(resolved);
  const std::string parent = parent_of(absolute);
  if (parent.empty() || parent == absolute) return absolute;
  return join_paths(resolved_path(parent), file_name_of(absolute));
}

std::string system_path(const std::string& path) { return win32::narrow(long_path(path)); }

bool make_folders(const std::string& folder) {
  const std::string absolute = absolute_path(folder);
  if (is_folder(absolute)) return true;
  const std::string parent = parent_of(absolute);
  if (!parent.empty() && parent != absolute && !make_folders(parent)) return false;
  // Someone else may make it first.
  return check(CreateDirectoryW(long_path(absolute).c_str(), nullptr)) || (errno == EEXIST && is_folder(absolute));
}

// The current folder is the one path that may not have the mark of a long one.
bool enter_folder(const std::string& folder) { return check(SetCurrentDirectoryW(win32::widen(folder).c_str())); }

bool try_to_remove(const std::string& path) {
  if (is_folder(path)) return check(RemoveDirectoryW(long_path(path).c_str()));
  // DeleteFile() refuses a file that is mapped.
  const int file =
      open_descriptor(path, DELETE, OPEN_EXISTING, FILE_FLAG_DELETE_ON_CLOSE | FILE_FLAG_OPEN_REPARSE_POINT);
  return file >= 0 && _close(file) == 0;
}

OpenFile open_file(const std::string& path, Access access) {
  if (access == Access::write) return stream_of(open_descriptor(path, GENERIC_WRITE, CREATE_ALWAYS), "wb");
  if (access == Access::append)
    return stream_of(open_descriptor(path, FILE_APPEND_DATA | FILE_READ_ATTRIBUTES, OPEN_ALWAYS), "ab");
  const int file = open_descriptor(path, GENERIC_READ, OPEN_EXISTING);
  if (file < 0 && errno == EACCES) errno = is_folder(path) ? EISDIR : EACCES;
  return stream_of(file, "rb");
}

bool seek(std::FILE* stream, int64_t offset) { return _fseeki64(stream, offset, SEEK_SET) == 0; }

size_t read_line(std::FILE* stream, std::span<char> room) {
  size_t count = 0;
  for (int byte = 0; count < room.size() && byte != '\n' && (byte = _fgetc_nolock(stream)) != EOF;)
    room[count++] = static_cast<char>(byte);
  return count;
}

namespace platform {

constexpr std::string_view kSeparators = "/\\";

std::optional<std::vector<FolderEntry>> entries_of(const std::string& folder) {
  WIN32_FIND_DATAW found{};
  HANDLE search = FindFirstFileW(long_path(join_paths(folder, "*")).c_str(), &found);
  if (!check(search != INVALID_HANDLE_VALUE)) return std::nullopt;
  std::vector<FolderEntry> entries;
  do {
    const std::string name = win32::narrow(found.cFileName);
    if (name == "." || name == "..") continue;
    const bool is_link = (found.dwFileAttributes & FILE_ATTRIBUTE_REPARSE_POINT) != 0 &&
                         IsReparseTagNameSurrogate(found.dwReserved0) != 0;
    const FileKind own =
        (found.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0 ? FileKind::folder : FileKind::regular;
    entries.push_back({name, is_link ? status_of(join_paths(folder, name)).kind : own, is_link});
  } while (FindNextFileW(search, &found));
  const bool is_whole = check(GetLastError() == ERROR_NO_MORE_FILES);
  FindClose(search);
  return is_whole ? std::optional(std::move(entries)) : std::nullopt;
}

void* map_file(std::FILE* file, size_t size) {
  HANDLE mapping = CreateFileMappingW(handle_of(_fileno(file)), nullptr, PAGE_READONLY, 0, 0, nullptr);
  if (!check(mapping != nullptr)) return nullptr;
  void* address = MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, size);
  check(address != nullptr);
  CloseHandle(mapping);
  return address;
}

void unmap_file(void* address, size_t /*size*/) { UnmapViewOfFile(address); }

// Unlocking pages that are not locked takes them out of the working set.
void evict(std::string_view part) { VirtualUnlock(const_cast<char*>(part.data()), part.size()); }

// The lock is that the file is shared with nobody. It goes with its handle, even if the process is killed.
int lock_file(const std::string& path) {
  const int descriptor = open_descriptor(path, GENERIC_WRITE, OPEN_ALWAYS, FILE_FLAG_DELETE_ON_CLOSE, 0);
  if (descriptor < 0 && errno == EBUSY) errno = EWOULDBLOCK;
  return descriptor;
}

void unlock_file(int descriptor, const std::string& /*path*/) { _close(descriptor); }

// It has the permissions of its folder, which in a user's profile admit no other user.
void make_secret_file(const std::string& path, std::span<uint8_t> room) {
  const std::string temporary = with_random_ending(path);
  const int file = open_descriptor(temporary, GENERIC_WRITE, CREATE_NEW);
  if (file < 0) return;
  const bool is_written = fill_at_random(room.data(), room.size()) &&
                          _write(file, room.data(), room.size()) == std::ssize(room) && _commit(file) == 0;
  _close(file);
  if (!is_written || !MoveFileW(long_path(temporary).c_str(), long_path(path).c_str())) try_to_remove(temporary);
}

OpenFile open_scratch_file(const std::string& folder) {
  return stream_of(open_descriptor(with_random_ending(join_paths(folder, ".cntk")), GENERIC_READ | GENERIC_WRITE,
                                   CREATE_NEW, FILE_ATTRIBUTE_TEMPORARY | FILE_FLAG_DELETE_ON_CLOSE),
                   "w+b");
}

std::string temporary_folder() {
  return win32::plain_path(win32::text_from([](wchar_t* room, DWORD size) { return GetTempPathW(size, room); }));
}

std::string user_cache_folder() { return environment_variable("LOCALAPPDATA").value_or(""); }

}  // namespace platform
}  // namespace cntk
