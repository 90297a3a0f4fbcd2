#include "base/output.h"

#include <deque>

#include "base/error.h"
#include "base/file.h"
#include "base/file_system.h"

namespace cntk {

void make_folders_for(const std::string& path) {
  const std::string folder = parent_of(path);
  if (!folder.empty() && !make_folders(folder)) fail("{}: the folder can't be made: {}", folder, last_system_error());
}

void write_file(const std::string& path, std::string_view bytes) { write_files({{path, bytes}}); }

void write_files(const std::vector<FileToWrite>& files) {
  std::deque<AtomicFile> waiting;
  for (const auto& [path, bytes] : files) {
    make_folders_for(path);
    waiting.emplace_back(path).write(bytes);
  }
  for (AtomicFile& file : waiting) file.commit();
}

void write_and_flush(std::FILE* stream, std::string_view name, std::string_view bytes) {
  if (stream == nullptr || (!bytes.empty() && std::fwrite(bytes.data(), bytes.size(), 1, stream) != 1) ||
      std::fflush(stream) != 0) {
    fail("{}: can't be written: {}", name, last_system_error());
  }
}

void write_standard_output(std::string_view bytes) { write_and_flush(stdout, "standard output", bytes); }

}  // namespace cntk
