#pragma once

#include <map>

#include "graph/dim.h"

namespace cntk::onnx {

/// What is known of the call that a model is translated for. The graph serves every call that is alike in what matters.
struct CallSizes {
  /// Of those that are fed, by name. One that has a default is a constant unless it is here.
  std::map<std::string, Extents, std::less<>> inputs;
  /// Sizes that depend on data, as far as an earlier translation got with this call.
  Sizes measured;
  /// No size of an input is left open.
  bool is_exact = false;
};

}  // namespace cntk::onnx
