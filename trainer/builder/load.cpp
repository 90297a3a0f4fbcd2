#include "builder/load.h"

#include "base/error.h"
#include "base/file.h"
#include "formats/read.h"

namespace cntk {

Network read_network(const std::string& path) {
  const MappedFile file(path);
  return with_context(path, [&] {
    Source source = read_source(file.bytes(), side_files_of(path));
    if (!source.network) refuse("this is an ONNX model, which only cntk-eval and cntk-convert take");
    return std::move(*source.network);
  });
}

}  // namespace cntk
