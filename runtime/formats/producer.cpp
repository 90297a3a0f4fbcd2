#include "formats/producer.h"

#include "onnx.pb.h"

namespace cntk {

std::string producer_of(const ModelSource& source) { return source.onnx ? source.onnx->producer() : "CNTK"; }

std::map<std::string, std::string> headings_of(const ModelSource& source) {
  std::map<std::string, std::string> all;
  if (source.network) {
    for (int node = 0; node < std::ssize(source.network->nodes); ++node) {
      const NetworkNode& input = source.network->nodes[node];
      if (input.operation == "Input" && input.attributes.has("headings"))
        all[unique_name(*source.network, node)] = input.attributes.text("headings");
    }
    return all;
  }
  for (const onnx::Entry& entry : source.onnx->metadata()) {
    if (entry.key().starts_with(kHeadingsKey))
      all[std::string(entry.key().substr(kHeadingsKey.size()))] = entry.value();
  }
  return all;
}

}  // namespace cntk
