#pragma once

#include "formats/cntk/network.h"

namespace cntk {

/// The network in a model file of any format. Errors name the file; MissingModel says that there is none.
Network read_network(const std::string& path);

}  // namespace cntk
