#pragma once

#include "formats/cntk/network.h"

namespace cntk::v1 {

/// Takes a network, as a file of `version` had it, through each change that CNTK made since, and records them.
void upgrade(Network& network, int64_t version);

}  // namespace cntk::v1
