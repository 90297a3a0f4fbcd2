#include "base/windows/win32.h"

#include <fcntl.h>
#include <io.h>

#include <algorithm>
#include <cerrno>

namespace cntk::win32 {
namespace {

constexpr std::wstring_view kLong = LR"(\\?\)";
constexpr std::wstring_view kLongShare = LR"(\\?\UNC\)";
constexpr std::wstring_view kDevice = LR"(\\.\)";

int errno_of(DWORD error) {
  switch (error) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
    case ERROR_INVALID_DRIVE:
    case ERROR_BAD_NETPATH:
    case ERROR_BAD_NET_NAME:
    case ERROR_BAD_PATHNAME:
    case ERROR_INVALID_NAME:
      return ENOENT;
    case ERROR_DIRECTORY:
      return ENOTDIR;
    case ERROR_ACCESS_DENIED:
    case ERROR_USER_MAPPED_FILE:
      return EACCES;
    case ERROR_WRITE_PROTECT:
      return EROFS;
    case ERROR_SHARING_VIOLATION:
    case ERROR_LOCK_VIOLATION:
      return EBUSY;
    case ERROR_FILE_EXISTS:
    case ERROR_ALREADY_EXISTS:
      return EEXIST;
    case ERROR_DIR_NOT_EMPTY:
      return ENOTEMPTY;
    case ERROR_DISK_FULL:
    case ERROR_HANDLE_DISK_FULL:
      return ENOSPC;
    case ERROR_FILENAME_EXCED_RANGE:
      return ENAMETOOLONG;
    case ERROR_BROKEN_PIPE:
    case ERROR_NO_DATA:
      return EPIPE;
    case ERROR_TOO_MANY_OPEN_FILES:
      return EMFILE;
    case ERROR_NOT_ENOUGH_MEMORY:
    case ERROR_OUTOFMEMORY:
    case ERROR_COMMITMENT_LIMIT:
      return ENOMEM;
    default:
      return EIO;
  }
}

}  // namespace

std::wstring widen(std::string_view text) {
  const int size = static_cast<int>(text.size());
  std::wstring wide(size, L'\0');
  wide.resize(MultiByteToWideChar(CP_UTF8, 0, text.data(), size, wide.data(), size));
  return wide;
}

std::string narrow(std::wstring_view text) {
  const int size = static_cast<int>(text.size());
  const int most = 3 * size;
  std::string bytes(most, '\0');
  bytes.resize(WideCharToMultiByte(CP_UTF8, 0, text.data(), size, bytes.data(), most, nullptr, nullptr));
  return bytes;
}

std::wstring long_path(const std::string& path) {
  const std::wstring given = widen(path);
  std::wstring full =
      text_from([&](wchar_t* room, DWORD size) { return GetFullPathNameW(given.c_str(), size, room, nullptr); });
  if (full.empty() || full.starts_with(kLong) || full.starts_with(kDevice)) return full;
  return full.starts_with(LR"(\\)") ? full.replace(0, 2, kLongShare) : full.insert(0, kLong);
}

std::string plain_path(std::wstring_view path) {
  std::string plain = path.starts_with(kLongShare) ? "//" + narrow(path.substr(kLongShare.size()))
                                                   : narrow(path.substr(path.starts_with(kLong) ? kLong.size() : 0));
  std::ranges::replace(plain, '\\', '/');
  return plain;
}

bool check(bool has_worked) {
  if (!has_worked) errno = errno_of(GetLastError());
  return has_worked;
}

int open_descriptor(const std::string& path, DWORD access, DWORD creation, DWORD flags, DWORD sharing) {
  HANDLE file = CreateFileW(long_path(path).c_str(), access, sharing, nullptr, creation, flags, nullptr);
  if (!check(file != INVALID_HANDLE_VALUE)) return -1;
  const int descriptor = _open_osfhandle(reinterpret_cast<intptr_t>(file), _O_BINARY | _O_NOINHERIT);
  if (descriptor < 0) CloseHandle(file);
  return descriptor;
}

HANDLE handle_of(int descriptor) {
  // A program without a console has negative descriptors for the standard streams, which the C library aborts on.
  return descriptor < 0 ? INVALID_HANDLE_VALUE : reinterpret_cast<HANDLE>(_get_osfhandle(descriptor));
}

}  // namespace cntk::win32
