// Files and folders by name. A path is UTF-8 and of any length on every system, which std::filesystem, fopen() and the
// file streams don't promise, so all our code comes here. What returns false or nothing has set errno.
#pragma once

#include <array>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace cntk {

// These look only at the text.
bool is_absolute_path(std::string_view path);
/// Empty for a bare name.
std::string parent_of(std::string_view path);
/// Empty if the path ends in a separator.
std::string file_name_of(std::string_view path);
/// With its dot. A name's first letter never begins one.
std::string file_extension_of(std::string_view path);
/// An absolute `name`, or an empty `folder`, leaves the name as it is.
std::string join_paths(std::string_view folder, std::string_view name);
/// Whether `path` is the folder or lies within it, once each ".." has been applied. False if either is empty.
bool is_below(std::string_view path, std::string_view folder);

enum class FileKind : uint8_t { missing, regular, folder, other };

struct FileStatus {
  FileKind kind = FileKind::missing;  ///< also if it can't be reached; errno then says why
  int64_t size = 0;
  int64_t modified = 0;                ///< in nanoseconds since 1970
  std::array<uint64_t, 2> identity{};  ///< the same under all its names
};

// These follow links.
FileStatus status_of(const std::string& path);
FileStatus status_of(std::FILE* stream);
inline bool file_exists(const std::string& path) { return status_of(path).kind != FileKind::missing; }
inline bool is_folder(const std::string& path) { return status_of(path).kind == FileKind::folder; }
inline bool is_regular_file(const std::string& path) { return status_of(path).kind == FileKind::regular; }
/// False for a device or a pipe.
bool is_same_file(const std::string& a, const std::string& b);
bool is_read_only(const std::string& path);

std::string absolute_path(const std::string& path);
/// Absolute, with the links followed in as much of it as exists. Empty if that can't be done.
std::string resolved_path(const std::string& path);
/// For a library that opens files itself, and takes UTF-8.
std::string system_path(const std::string& path);

struct FolderEntry {
  std::string name;
  FileKind kind;  ///< of what a link leads to
  bool is_link;
};

/// In the order of their names. An empty path is the current folder.
std::optional<std::vector<FolderEntry>> list_folder(const std::string& folder);
/// With those on the way to it. It may exist.
bool make_folders(const std::string& folder);
bool enter_folder(const std::string& folder);
/// A file, or an empty folder.
bool try_to_remove(const std::string& path);
/// It need not exist. Fails if it stays.
void remove_file(const std::string& path);

using OpenFile = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;
enum class Access : uint8_t { read, write, append };

/// Bytes are passed as they are, and programs that we start don't inherit it. Null if it can't be opened.
OpenFile open_file(const std::string& path, Access access = Access::read);
bool seek(std::FILE* stream, int64_t offset);
/// Reads up to and with a line feed, so that it waits for no more than that from a pipe. Gives the number of bytes.
size_t read_line(std::FILE* stream, std::span<char> room);

}  // namespace cntk
