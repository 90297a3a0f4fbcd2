#include "builder/load.h"

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "config/source.h"
#include "converter/wrap_onnx.h"
#include "plugins/operations.h"

namespace cntk {
namespace {

/// As in V1, an input may be a sequence, if the model treats each frame by itself.
Network with_sequences(Network network) {
  if (std::ranges::any_of(network.nodes, [](const NetworkNode& node) { return node.attributes.flag("mixes_rows"); }))
    return network;
  for (NetworkNode& node : network.nodes) {
    if (node.operation == "Input") node.attributes.set("axis", "");
  }
  return network;
}

}  // namespace

Network with_program_plugins(Network network) {
  attach_plugins(network, program_plugins());
  return network;
}

Network read_network(const std::string& path) {
  if (find_file(path, {"."}).empty()) throw MissingModel(format("there is no model '{}'", path), path);
  const MappedFile file(path);
  return with_context(path, [&] {
    ModelSource source = read_source({file.bytes(), file.owner()}, side_files_of(path));
    return source.network ? with_program_plugins(std::move(*source.network))
                          : with_sequences(converter::wrap_onnx(source));
  });
}

}  // namespace cntk
