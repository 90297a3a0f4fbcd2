#pragma once

#include "graph/model_graph.h"

namespace cntk::converter {

/// The model with the inputs and outputs of a standard ONNX file, and no packed sequences. If anything looks along a
/// sequence, each becomes [batch, time, ...] with int64 `<name>_lengths`; otherwise its frames are simply a batch.
/// Ordinary cells become ONNX's, and each Scan that remains is over a uniform axis.
ModelGraph pad_sequences(const ModelGraph& model);

}  // namespace cntk::converter
