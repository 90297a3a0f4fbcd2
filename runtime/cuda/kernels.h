#pragma once

// The GPU's tuned kernels. For each, `accepts_` says whether it can run a node. It may still decline a call; see
// exec/fallback.h.

#include "base/error.h"
#include "cuda/stream.h"

namespace cntk::cuda {

/// For kernels that count in 32 bits. Refuses a call of which `count` of `things` are too many for that.
inline void check_fits_in_32_bits(int64_t count, std::string_view things) {
  if (count > INT32_MAX) refuse("{} {} are more than its GPU kernel takes, which is {}", count, things, INT32_MAX);
}

/// Dense, MatMul and Gemm, on cuBLASLt.
bool accepts_matmul(const Node& node);
std::unique_ptr<Kernel> compile_matmul(const Gpu& gpu, const Node& node);

/// On cuDNN.
bool accepts_convolution(const Node& node);
std::unique_ptr<Kernel> compile_convolution(const Gpu& gpu, const Node& node);

/// In half precision: layers with constant weights, and convolutions of few channels.
/// Each call takes a kernel of our own, or a library's.
bool accepts_layer(const Node& node, const Chip& chip);
std::unique_ptr<Kernel> compile_layer(const Gpu& gpu, const Node& node);

/// The convolutions among those that have a constant filter for each channel. A thread takes `pixels` neighbours.
bool accepts_depthwise(const Node& node);
std::string depthwise_source(const Node& node, int pixels);
std::unique_ptr<Kernel> compile_depthwise(const Gpu& gpu, const Node& node);

/// On cuDNN where that pays, and otherwise on a kernel of our own.

/// Moments, ColumnSums, SummedMap and most reductions over an inner axis, as two kernels.
bool accepts_columns(const Node& node);
std::array<std::string, 2> column_sources(const Node& node);
std::unique_ptr<Kernel> compile_columns(const Gpu& gpu);

bool accepts_cell(const Node& node, const Chip& chip);
bool keeps_cell_on_chip(const Node& scan, DType precision, const Chip& chip);
std::unique_ptr<Kernel> compile_cell(const Gpu& gpu, const Node& node);

/// `first`, and then the layer's bias, residual and activation as a kernel of their own.
Launch with_epilogue(const Gpu& gpu, CudaStream& stream, const Call& layer, Launch first);

}  // namespace cntk::cuda
