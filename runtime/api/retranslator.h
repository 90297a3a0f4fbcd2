#pragma once

#include <mutex>

#include "formats/onnx/call_sizes.h"
#include "formats/read.h"

namespace cntk {

/// Keeps an ONNX model at hand, to translate it again for calls that break what its first graph assumed.
class Retranslator {
 public:
  /// `read` is called only when the model is needed, and from any thread. It is not needed for `optional_inputs` that
  /// are known.
  Retranslator(std::function<ModelSource()> read, Request request, std::optional<std::vector<Port>> optional_inputs)
      : read_(std::move(read)), request_(std::move(request)), optional_inputs_(std::move(optional_inputs)) {}

  /// Whether some valid call is known not to suit a graph of this source.
  static bool is_needed(const ModelSource& source, const ModelGraph& graph, const Request& request);

  /// Those that have a default.
  const std::vector<Port>& optional_inputs() const;
  /// Empty if the model is one of CNTK's, whose graph assumes nothing.
  std::optional<ModelGraph> translate(const onnx::CallSizes& call) const;

 private:
  std::function<ModelSource()> read_;
  Request request_;
  mutable std::mutex mutex_;
  mutable std::optional<std::vector<Port>> optional_inputs_;
};

}  // namespace cntk
