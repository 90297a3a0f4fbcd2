// Between our UTF-8 and errno, and Windows' UTF-16 and error codes.
#pragma once

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include <string>
#include <string_view>

namespace cntk::win32 {

std::wstring widen(std::string_view text);
std::string narrow(std::wstring_view text);

/// Absolute, and marked with \\?\ so that it may be of any length. Empty if it is no path.
std::wstring long_path(const std::string& path);
/// Without that mark, and with forward slashes, which Windows takes as well as its own.
std::string plain_path(std::wstring_view path);

/// For the many calls that fill a buffer and give its length, or else the size that they need. Empty if it fails.
template <class Call>
std::wstring text_from(const Call& call) {
  std::wstring text(MAX_PATH, L'\0');
  for (size_t room = 0; text.size() > room;) {
    room = text.size();
    text.resize(call(text.data(), static_cast<DWORD>(room)));
  }
  return text;
}

/// Gives `has_worked`. If that is false, sets errno from the thread's last error.
bool check(bool has_worked);

/// Others may read, write, rename and remove the file meanwhile, as on POSIX. Gives a descriptor, or -1 with errno set.
int open_descriptor(const std::string& path, DWORD access, DWORD creation, DWORD flags = FILE_ATTRIBUTE_NORMAL,
                    DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE);
HANDLE handle_of(int descriptor);

}  // namespace cntk::win32
