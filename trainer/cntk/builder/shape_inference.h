#pragma once

#include <functional>

#include "base/error.h"
#include "formats/cntk/network.h"

namespace cntk {

bool is_delay(const NetworkNode& node);

/// The column-major shape of each node behind `outputs`, found by translating it. A Parameter may have a "shape" in
/// place of its "value"; the sizes that this leaves open are filled in, and delays get their hints.
///
/// `report` is told of a node that can't be translated. If it returns, that node and those after it have no shape.
std::vector<std::optional<Ints>> infer_shapes(Network& network, const std::vector<int>& outputs, DType dtype,
                                              const std::function<void(int node, const Error& error)>& report);

}  // namespace cntk
