#include "builder/load.h"

#include "base/error.h"
#include "base/file.h"
#include "builder/onnx_network.h"
#include "config/source.h"
#include "plugins/operations.h"

namespace cntk {

Network with_program_plugins(Network network) {
  attach_plugins(network, program_plugins());
  return network;
}

Network read_network(const std::string& path) {
  if (find_file(path, {"."}).empty()) throw MissingModel(format("there is no model '{}'", path), path);
  const MappedFile file(path);
  return with_context(path, [&] {
    ModelSource source = read_source(file.bytes(), side_files_of(path));
    return source.network ? with_program_plugins(std::move(*source.network)) : network_from_onnx(source);
  });
}

}  // namespace cntk
