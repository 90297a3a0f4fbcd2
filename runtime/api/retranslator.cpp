#include "api/retranslator.h"

#include <set>

#include "formats/onnx/reader.h"
#include "ops/assumption.h"

namespace cntk {

bool Retranslator::is_needed(const ModelSource& source, const ModelGraph& graph, const Request& request) {
  if (!source.onnx) return false;
  std::set<std::string> names;
  for (const Port& port : graph.inputs) {
    for (const Dim& size : port.type.shape) {
      if (size.is_symbol() && !names.insert(size.to_string()).second) return true;
    }
  }
  return graph.graph.outputs.empty() || !assumptions_of(graph.graph).empty() ||
         !onnx::optional_inputs(*source.onnx, request).empty();
}

const std::vector<Port>& Retranslator::optional_inputs() const {
  const std::scoped_lock lock(mutex_);
  if (optional_inputs_) return *optional_inputs_;
  const ModelSource source = read_();
  return optional_inputs_.emplace(source.onnx ? onnx::optional_inputs(*source.onnx, request_) : std::vector<Port>{});
}

std::optional<ModelGraph> Retranslator::translate(const onnx::CallSizes& call) const {
  const ModelSource source = read_();
  if (!source.onnx) return std::nullopt;
  return onnx::lower(*source.onnx, source.side_files, request_, &call);
}

}  // namespace cntk
