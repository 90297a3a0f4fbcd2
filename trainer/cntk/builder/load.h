#pragma once

#include "formats/cntk/network.h"

namespace cntk {

/// Gives code to the nodes that the program's plug-ins have operations for.
Network with_program_plugins(Network network);

/// The network in a model file of any format, with that code. Errors name the file; MissingModel says that there is
/// none.
Network read_network(const std::string& path);

}  // namespace cntk
