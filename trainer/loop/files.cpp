#include "loop/files.h"

#include <filesystem>

#include "base/error.h"
#include "base/file.h"

namespace cntk::loop {

namespace fs = std::filesystem;

bool file_exists(const std::string& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

bool is_same_file(const std::string& a, const std::string& b) {
  std::error_code ignored;
  return fs::equivalent(a, b, ignored);
}

void remove_file(const std::string& path) {
  std::error_code error;
  fs::remove(path, error);
  if (error) fail("{}: can't be removed: {}", path, error.message());
}

void make_folders_for(const std::string& path) {
  const fs::path folder = fs::path(path).parent_path();
  std::error_code error;
  if (!folder.empty()) fs::create_directories(folder, error);
  if (error) fail("{}: the folder can't be made: {}", folder.string(), error.message());
}

void write_file(const std::string& path, std::string_view bytes) {
  make_folders_for(path);
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace cntk::loop
