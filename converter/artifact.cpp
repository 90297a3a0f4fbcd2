#include "converter/artifact.h"

#include <algorithm>

#include "base/ascii.h"
#include "base/error.h"
#include "base/file_system.h"
#include "base/output.h"

namespace cntk::converter {

void Artifact::write(const std::string& path) const {
  if (data.empty()) return write_file(path, model);
  write_files({{join_paths(parent_of(path), data_name), data}, {path, model}});
}

std::string unused_data_name(const std::string& path) {
  std::string data = path + ".data";
  for (int copy = 2; file_exists(data); ++copy) data = format("{}.data{}", path, copy);
  return file_name_of(data);
}

bool has_onnx_name(const std::string& path) {
  return std::ranges::equal(file_extension_of(path), std::string_view(".onnx"), {}, ascii::to_lower);
}

}  // namespace cntk::converter
