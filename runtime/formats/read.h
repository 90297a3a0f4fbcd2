#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/model_graph.h"

namespace cntk {

/// What a caller wants of a model file.
struct Request {
  std::vector<std::string> outputs;  ///< names or uids; none means the model's own outputs
  bool narrow_doubles = false;
};

/// Recognises the format by its bytes. The result does not refer to them.
ModelGraph read_model(std::string_view bytes, const Request& request);

}  // namespace cntk
