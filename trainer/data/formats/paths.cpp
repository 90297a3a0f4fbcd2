#include "data/formats/paths.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

namespace cntk::data {

std::string extension_of(std::string_view path) {
  std::string extension = std::filesystem::path(path).extension();
  std::ranges::transform(extension, extension.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return extension;
}

}  // namespace cntk::data
