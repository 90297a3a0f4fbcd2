#pragma once

#include "cpu/amx.h"
#include "exec/device.h"

// The CPU's tuned kernels, for float32 and for bytes. For each, `accepts_` says whether it can run a node.
// One that does not pack its weights may still decline a call; see exec/fallback.h.
namespace cntk::cpu {

/// Dense, and ConvNHWC with one group, with constant weights.
bool accepts_layer(const Node& node);
std::unique_ptr<Kernel> compile_layer(const Node& node);

/// Such layers with groups, or with few outputs.
bool accepts_narrow_layer(const Node& node);
std::unique_ptr<Kernel> compile_narrow_layer(const Node& node);

/// The convolutions for which Winograd's method pays: among those, and among any whose weights are learned.
bool accepts_winograd(const Node& node);
std::unique_ptr<Kernel> compile_winograd(const Node& node);

/// The layers whose weights are in bfloat16.
bool accepts_half_layer(const Node& node);
std::unique_ptr<Kernel> compile_half_layer(const Node& node, const AmxUnit& unit);

/// ConvNHWC and QuantizedLayer with a group for each channel, and pooling.
bool accepts_depthwise(const Node& node);
std::unique_ptr<Kernel> compile_depthwise(const Node& node);

bool accepts_quantized_layer(const Node& node);
std::unique_ptr<Kernel> compile_quantized_layer(const Node& node, const AmxUnit* unit);

/// Quantize and QuantizationRange.
bool accepts_quantizing(const Node& node);
std::unique_ptr<Kernel> compile_quantizing(const Node& node);

bool accepts_attention(const Node& node);
std::unique_ptr<Kernel> compile_attention(const Node& node);

/// Attention with an operand in bfloat16.
bool accepts_half_attention(const Node& node);
std::unique_ptr<Kernel> compile_half_attention(const AmxUnit& unit);

bool accepts_maps(const Node& node);
std::unique_ptr<Kernel> compile_maps(const Node& node);

bool accepts_cell(const Node& node);
std::unique_ptr<Kernel> compile_cell(const Node& node);

/// Normalize with groups.
bool accepts_group_norm(const Node& node);
std::unique_ptr<Kernel> compile_group_norm(const Node& node);

bool accepts_block_layer(const Node& node);
std::unique_ptr<Kernel> compile_block_layer(const Node& node);

/// Gather and its fused forms, Scatter, and RoiAlign.
bool accepts_gathers(const Node& node);
std::unique_ptr<Kernel> compile_gathers(const Node& node);

bool accepts_top_k(const Node& node);
std::unique_ptr<Kernel> compile_top_k(const Node& node);

/// Lookup, Densify, Reduce, Softmax and Normalize, a row at a time.
bool accepts_rows(const Node& node);
std::unique_ptr<Kernel> compile_rows(const Node& node);

/// Gemm and MatMul.
bool accepts_gemm(const Node& node);
std::unique_ptr<Kernel> compile_gemm(const Node& node);

/// Moments and ColumnSums.
bool accepts_columns(const Node& node);
std::unique_ptr<Kernel> compile_columns(const Node& node);

/// Other convolutions, and the gradients of convolution and pooling.
bool accepts_onednn(const Node& node);
std::unique_ptr<Kernel> compile_onednn(const Node& node);
std::string onednn_version();

}  // namespace cntk::cpu
