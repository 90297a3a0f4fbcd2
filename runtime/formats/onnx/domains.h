#pragma once

#include "formats/onnx/import.h"

// The operators of other domains than the default. Where their definitions leave something open, they follow ONNX
// Runtime's CPU kernels.
namespace cntk::onnx {

// com.microsoft
std::span<const Import> block_quantized_imports();
std::span<const Import> fused_attention_imports();
std::span<const Import> fused_imports();
std::span<const Import> qlinear_imports();

// ai.onnx.ml
std::span<const Import> estimator_imports();
std::span<const Import> feature_imports();
std::span<const Import> tree_imports();

}  // namespace cntk::onnx
