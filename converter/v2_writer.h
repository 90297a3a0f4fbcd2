#pragma once

#include "formats/cntk/network.h"

namespace cntk::converter {

/// The file of CNTK's V2 library, whose outputs are the roots and the tagged nodes. Refuses with every node that it
/// can't hold. `notes` gains what else is lost, a sentence each.
std::string to_v2(const Network& network, std::vector<std::string>& notes);

}  // namespace cntk::converter
