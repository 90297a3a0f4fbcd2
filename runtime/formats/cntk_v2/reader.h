#pragma once

#include "formats/cntk/network.h"

/// The format of CNTK's Python, C++ and C# libraries.
namespace cntk::v2 {

bool recognises(std::string_view bytes);
Network read(std::string_view bytes);

}  // namespace cntk::v2
