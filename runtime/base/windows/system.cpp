#include "base/system.h"

#include <array>
#include <new>

#include "base/error.h"
#include "base/file_system.h"
#include "base/platform.h"
#include "base/windows/win32.h"

namespace cntk {
namespace {

/// That of the library or program which has this code.
std::string own_folder() {
  HMODULE module = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
                     reinterpret_cast<const wchar_t*>(&own_folder), &module);
  constexpr DWORD kLongestPath = 32768;
  std::wstring path(kLongestPath, L'\0');
  path.resize(GetModuleFileNameW(module, path.data(), kLongestPath));
  return parent_of(win32::plain_path(path));
}

/// Empty if there is no such file.
std::string path_of_library(const std::string& name) {
  if (file_name_of(name) != name) return file_exists(name) ? name : "";
  if (std::string beside = join_paths(own_folder(), name); file_exists(beside)) return beside;
  // Windows' own search would take in the current folder, which may hold a stranger's files.
  std::wstring folders = win32::text_from(GetSystemDirectoryW);
  folders += L';' + win32::widen(environment_variable("PATH").value_or(""));
  return win32::plain_path(win32::text_from([&](wchar_t* room, DWORD size) {
    return SearchPathW(folders.c_str(), win32::widen(name).c_str(), nullptr, size, room, nullptr);
  }));
}

std::string why_not_loaded(DWORD error) {
  if (error == ERROR_MOD_NOT_FOUND) return "a DLL that it needs is neither beside it nor on the PATH";
  if (error == ERROR_PROC_NOT_FOUND) return "a DLL that it needs is too old";
  if (error == ERROR_BAD_EXE_FORMAT) return "it, or a DLL that it needs, is not for 64-bit Windows";
  return format("Windows refuses it, with error {}", error);
}

}  // namespace

std::optional<std::string> environment_variable(const char* name) {
  const std::wstring wide = win32::widen(name);
  if (GetEnvironmentVariableW(wide.c_str(), nullptr, 0) == 0) return std::nullopt;
  return win32::narrow(
      win32::text_from([&](wchar_t* room, DWORD size) { return GetEnvironmentVariableW(wide.c_str(), room, size); }));
}

const char* const kLibraryExtension = ".dll";

Library::Library(const std::string& name, bool /*is_global*/) {
  const std::string path = path_of_library(name);
  if (path.empty()) fail("{}: No such file or directory", name);
  DWORD mode = 0;
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode);  // There would be a dialog box.
  handle_ = LoadLibraryExW(win32::long_path(path).c_str(), nullptr, LOAD_WITH_ALTERED_SEARCH_PATH);
  const DWORD error = GetLastError();
  SetThreadErrorMode(mode, nullptr);
  if (handle_ == nullptr) fail("{}: {}", path, why_not_loaded(error));
}

std::optional<Library> Library::if_present(const std::string& name) {
  return path_of_library(name).empty() ? std::nullopt : std::optional(Library(name));
}

void* Library::find(const char* symbol) const {
  const FARPROC address = GetProcAddress(static_cast<HMODULE>(handle_), symbol);
  if (address == nullptr) fail("undefined symbol: {}", symbol);
  return reinterpret_cast<void*>(address);
}

// Windows makes room for them on their first use.
bool request_tile_registers() { return true; }

namespace platform {

void* allocate_pages(size_t bytes) { return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE); }

void free_pages(void* address, size_t /*bytes*/) { VirtualFree(address, 0, MEM_RELEASE); }

}  // namespace platform
}  // namespace cntk
