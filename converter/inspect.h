#pragma once

#include "formats/read.h"

namespace cntk::converter {

/// The format, inputs, outputs, parameters, operations and cost, for people or as JSON.
std::string describe(const ModelSource& source, const std::vector<std::string>& nodes, bool as_json);

/// Every parameter and constant, by its name, or its uid where that is missing or shared.
std::vector<std::pair<std::string, Tensor>> weights_of(const ModelSource& source,
                                                       const std::vector<std::string>& nodes);

/// The graph, for Graphviz.
std::string to_dot(const ModelSource& source, const std::vector<std::string>& nodes);

}  // namespace cntk::converter
