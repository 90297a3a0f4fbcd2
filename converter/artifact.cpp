#include "converter/artifact.h"

#include "base/output.h"

namespace cntk::converter {

void Artifact::write(const std::string& path) const {
  if (data.empty()) return write_file(path, model);
  write_files({{path.substr(0, path.rfind('/') + 1) + data_name, data}, {path, model}});
}

}  // namespace cntk::converter
