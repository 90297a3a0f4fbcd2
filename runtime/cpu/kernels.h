#pragma once

#include "exec/device.h"

// The CPU's tuned kernels, all for float32. For each, `accepts_` says whether it can run a node.
namespace cntk::cpu {

bool accepts_dense(const Node& node);
std::unique_ptr<Kernel> compile_dense(const Node& node);

bool accepts_maps(const Node& node);
std::unique_ptr<Kernel> compile_maps(const Node& node);

bool accepts_cell(const Node& node);
std::unique_ptr<Kernel> compile_cell(const Node& node);

/// Gather, Lookup, Densify, Reduce and Softmax, a row at a time.
bool accepts_rows(const Node& node);
std::unique_ptr<Kernel> compile_rows(const Node& node);

/// Convolution, pooling, and products of two computed operands.
bool accepts_onednn(const Node& node);
std::unique_ptr<Kernel> compile_onednn(const Node& node);
std::string onednn_version();

}  // namespace cntk::cpu
