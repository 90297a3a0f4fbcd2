#include <io.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "base/file_system.h"
#include "base/inputs.h"
#include "base/windows/win32.h"

namespace cntk {
namespace {

using win32::check;
using win32::handle_of;

/// The system removes a marked file when it is closed, even if the process is killed.
bool mark_for_removal(int file, bool is_marked) {
  FILE_DISPOSITION_INFO disposition{is_marked};
  return check(SetFileInformationByHandle(handle_of(file), FileDispositionInfo, &disposition, sizeof disposition));
}

/// Replaces whatever has that name.
bool rename(int file, const std::string& path) {
  const std::wstring name = win32::long_path(path);
  std::vector<std::byte> bytes(sizeof(FILE_RENAME_INFO) + name.size() * sizeof(wchar_t));
  auto* request = reinterpret_cast<FILE_RENAME_INFO*>(bytes.data());
  request->FileNameLength = name.size() * sizeof(wchar_t);
  std::memcpy(bytes.data() + offsetof(FILE_RENAME_INFO, FileName), name.data(), request->FileNameLength);
  // Only NTFS has POSIX's way, which replaces even a file that is open.
  constexpr auto kRenameWithFlags = static_cast<FILE_INFO_BY_HANDLE_CLASS>(22);  // MinGW lacks FileRenameInfoEx.
  constexpr DWORD kReplaceAsPosixDoes = 3;
  std::memcpy(request, &kReplaceAsPosixDoes, sizeof kReplaceAsPosixDoes);
  if (SetFileInformationByHandle(handle_of(file), kRenameWithFlags, request, bytes.size())) return true;
  request->ReplaceIfExists = TRUE;
  return check(SetFileInformationByHandle(handle_of(file), FileRenameInfo, request, bytes.size()));
}

/// A file in use that can't be replaced can still be moved away. For a moment, the name is then nobody's.
bool replace_in_two_steps(int file, const std::string& path, const std::string& aside) {
  const int old = win32::open_descriptor(path, DELETE, OPEN_EXISTING);
  if (old < 0) return false;
  const bool is_aside = rename(old, aside);
  const bool is_replaced = is_aside && rename(file, path);
  const int error = errno;
  if (is_aside && !is_replaced) rename(old, path);
  _close(old);
  if (is_replaced) try_to_remove(aside);
  errno = error;
  return is_replaced;
}

}  // namespace

AtomicFile::AtomicFile(const std::string& path) : path_(path) {
  const FileKind kind = status_of(path).kind;
  if (kind == FileKind::folder) {
    errno = EISDIR;
  } else if (kind == FileKind::other) {
    descriptor_ = win32::open_descriptor(path, GENERIC_WRITE, OPEN_EXISTING);
  } else {
    check_may_replace(path);
    target_ = resolved_path(path);
    // A file that was moved aside keeps its name for as long as it is in use, so no name serves twice.
    LARGE_INTEGER now{};
    QueryPerformanceCounter(&now);
    temporary_ = format("{}.{}-{:x}.partial", target_, GetCurrentThreadId(), now.QuadPart);
    descriptor_ = win32::open_descriptor(temporary_, GENERIC_WRITE | DELETE, CREATE_NEW);
    named_ = descriptor_ >= 0;
    if (named_) mark_for_removal(descriptor_, true);
  }
  if (descriptor_ < 0) fail_to_write();
}

AtomicFile::~AtomicFile() {
  if (named_) mark_for_removal(descriptor_, true);
  if (descriptor_ >= 0) _close(descriptor_);
}

void AtomicFile::write(std::string_view bytes) {
  constexpr size_t kMostAtOnce = 16 << 20;  // Network drives refuse much more.
  for (DWORD written = 0; !bytes.empty(); bytes.remove_prefix(written)) {
    if (!check(WriteFile(handle_of(descriptor_), bytes.data(), std::min(bytes.size(), kMostAtOnce), &written, nullptr)))
      fail_to_write();
  }
}

void AtomicFile::commit() {
  if (target_.empty()) return;
  check_may_replace(path_);  // It may have been read meanwhile.
  if (!check(FlushFileBuffers(handle_of(descriptor_))) || !mark_for_removal(descriptor_, false)) fail_to_write();
  // A virus scanner or an indexer may hold the old file for a moment.
  constexpr DWORD kLongestWait = 1024;
  for (DWORD wait = 1; !rename(descriptor_, target_); wait *= 2) {
    if (errno != EACCES && errno != EBUSY) fail_to_write();
    if (replace_in_two_steps(descriptor_, target_, temporary_ + ".old")) break;
    if (wait > kLongestWait) fail_to_write();
    Sleep(wait);
  }
  named_ = false;
  // While it is open for writing, most programs can't open it.
  _close(std::exchange(descriptor_, -1));
}

}  // namespace cntk
