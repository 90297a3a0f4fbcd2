#pragma once

#include "cuda/stream.h"

namespace cntk::cuda {

/// FusedDense and BlockQuantizedDense: a skinny GEMM for few rows. For more, the first runs in its parts, and the
/// second widens its weights in scratch memory.
bool accepts_decoder_layer(const Node& node, const Chip& chip);
std::unique_ptr<Kernel> compile_decoder_layer(const Device& device, const Gpu& gpu, const Node& node);

std::string widening_source(DType type);

}  // namespace cntk::cuda
