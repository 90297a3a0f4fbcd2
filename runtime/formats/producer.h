#pragma once

#include "formats/read.h"

namespace cntk {

/// The program that made a model: what an ONNX file says, or "CNTK" for a network of CNTK's.
std::string producer_of(const ModelSource& source);

}  // namespace cntk
