#include "sgd/files.h"

#include <filesystem>

#include "base/error.h"

namespace cntk::sgd {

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

}  // namespace cntk::sgd
