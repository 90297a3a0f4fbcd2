// Writing in which every failure is an Error that names the file. AtomicFile, in base/file.h, takes a file in pieces.
#pragma once

#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

namespace cntk {

struct FileToWrite {
  std::string path;
  std::string_view bytes;
};

/// Makes the folders on the way to a file.
void make_folders_for(const std::string& path);

/// Atomically, making its folders.
void write_file(const std::string& path, std::string_view bytes);

/// The same for files that belong together: none takes its name until there has been room for all.
void write_files(const std::vector<FileToWrite>& files);

/// For what is read while it grows. `stream` may be null, straight after the call that failed to open it.
void write_and_flush(std::FILE* stream, std::string_view name, std::string_view bytes);

void write_standard_output(std::string_view bytes);

}  // namespace cntk
