// What the library asks of the operating system, besides files.
#pragma once

#include <optional>
#include <string>

namespace cntk {

std::optional<std::string> environment_variable(const char* name);

/// ".so" or ".dll".
extern const char* const kLibraryExtension;

/// A shared library. It is never closed: its threads, and pointers to its code, may outlive any owner.
class Library {
 public:
  /// A name without a slash is searched for, first among our own libraries. With `is_global`, libraries that are opened
  /// later see its symbols. Fails with the system's message.
  explicit Library(const std::string& name, bool is_global = false);
  /// Nothing if no file has this name. Fails if one has, and it can't be opened.
  static std::optional<Library> if_present(const std::string& name);
  /// Fails if there is no such symbol.
  void* find(const char* symbol) const;

 private:
  void* handle_;
};

/// The cores' worth of time that the process's control groups or job allow it, rounded up; INT_MAX if they set no
/// limit. available_cores() heeds it. `root` goes before the system's paths.
int cpu_quota(const std::string& root = "");
/// As many as a caller has asked for, if the process may run on so many cores. 0 asks for available_cores().
int threads_for(int asked);

/// Asks to use Intel's AMX. Once that is granted, a stack for signal handlers needs 8 KiB more.
bool request_tile_registers();

}  // namespace cntk
