#pragma once

#include "formats/onnx/import.h"

// The operators of other domains than the default. Where their definitions leave something open, they follow ONNX
// Runtime's CPU kernels.
namespace cntk::onnx {

// com.microsoft
std::span<const Import> fused_imports();

}  // namespace cntk::onnx
