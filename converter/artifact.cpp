#include "converter/artifact.h"

#include <algorithm>
#include <filesystem>

#include "base/ascii.h"
#include "base/error.h"
#include "base/output.h"

namespace cntk::converter {

void Artifact::write(const std::string& path) const {
  if (data.empty()) return write_file(path, model);
  write_files({{path.substr(0, path.rfind('/') + 1) + data_name, data}, {path, model}});
}

std::string unused_data_name(const std::string& path) {
  std::filesystem::path data = path + ".data";
  std::error_code ignored;
  for (int copy = 2; std::filesystem::exists(data, ignored); ++copy) data = format("{}.data{}", path, copy);
  return data.filename();
}

bool has_onnx_name(const std::string& path) {
  return std::ranges::equal(std::filesystem::path(path).extension().string(), std::string_view(".onnx"), {},
                            ascii::to_lower);
}

}  // namespace cntk::converter
