// The system's part of what this folder builds. Other layers use those things, not this.
//
// The folders posix and windows each define all of it, and whatever file_system.h, system.h, process.h, fork.h and
// AtomicFile need of the system. No other code makes a system call.
#pragma once

#include <cstdint>
#include <cstdio>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file_system.h"

namespace cntk::platform {

/// What may stand between the parts of a path.
extern const std::string_view kSeparators;

/// In any order.
std::optional<std::vector<FolderEntry>> entries_of(const std::string& folder);

/// Read-only. Null, with errno set, if it can't be done.
void* map_file(std::FILE* file, size_t size);
void unmap_file(void* address, size_t size);
/// Lets a part of a mapped file leave memory until it is read again.
void evict(std::string_view part);

/// Straight from the system, to which they return when freed. Null if it has no more.
void* allocate_pages(size_t bytes);
void free_pages(void* address, size_t bytes);

/// Makes the file and locks it, without waiting. Gives a descriptor; or -1, with EWOULDBLOCK in errno if it is taken.
int lock_file(const std::string& path);
/// An empty path leaves the file where it is.
void unlock_file(int descriptor, const std::string& path);

/// Makes a file of random bytes that only this user may read, unless there is one. It appears whole or not at all.
void make_secret_file(const std::string& path, std::span<uint8_t> room);
/// For writing and reading. It goes when it is closed, or the process dies. Null, with errno set, if it can't be made.
OpenFile open_scratch_file(const std::string& folder);
std::string temporary_folder();
/// For all programs. Empty if this user has none.
std::string user_cache_folder();

/// What a command of the shell prints. The deleter waits for it, and gives 0 if it has succeeded.
OpenFile start_command(const std::string& command);
/// Makes the standard streams and failed writes behave as run_program() says.
void prepare_program();
/// Waits for it. False if no such thread can be had.
bool run_thread(size_t stack_bytes, void (*work)(void*), void* argument);

}  // namespace cntk::platform
