#include "base/inputs.h"

#include <atomic>
#include <mutex>
#include <set>

#include "base/error.h"
#include "base/file_system.h"

namespace cntk {
namespace {

/// A new file may get the number of one that has been removed, but not its time as well.
auto identity_of(const FileStatus& file) { return std::pair(file.identity, file.modified); }

std::atomic<bool> is_protecting = false;
std::mutex mutex;
std::set<decltype(identity_of({}))> inputs;

void note(const FileStatus& file) {
  const std::scoped_lock lock(mutex);
  if (file.kind == FileKind::regular) inputs.insert(identity_of(file));
}

bool is_input(const std::string& path) {
  if (!is_protecting) return false;
  const FileStatus file = status_of(path);
  const std::scoped_lock lock(mutex);
  return inputs.contains(identity_of(file));
}

}  // namespace

void protect_inputs() { is_protecting = true; }

void note_input(const std::string& path) {
  if (is_protecting) note(status_of(path));
}

void note_input(std::FILE* stream) {
  if (is_protecting) note(status_of(stream));
}

void forget_input(const std::string& path) {
  if (!is_protecting) return;
  const FileStatus file = status_of(path);
  const std::scoped_lock lock(mutex);
  inputs.erase(identity_of(file));
}

void check_may_replace(const std::string& path) {
  if (is_input(path)) fail("{}: the output would overwrite this file, which is being read", path);
  if (is_read_only(path)) fail("{}: can't be written: it is read-only", path);
}

}  // namespace cntk
