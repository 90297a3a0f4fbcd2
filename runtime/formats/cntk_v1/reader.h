#pragma once

#include "formats/cntk/network.h"

/// The format of CNTK's command-line trainer, in versions 1 to 31.
namespace cntk::v1 {

bool recognises(std::string_view bytes);
int64_t version_of(std::string_view bytes);
Network read(std::string_view bytes);

/// Puts operands from V1's order into V2's. `operation` is the V2 name.
void reorder_operands(std::string_view operation, std::vector<int>& inputs);

}  // namespace cntk::v1
