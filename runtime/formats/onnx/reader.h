#pragma once

#include "formats/read.h"

namespace cntk::onnx {

bool recognises(std::string_view bytes);
ModelGraph read(std::string_view bytes, const Request& request);

}  // namespace cntk::onnx
