#pragma once

#include <optional>

#include "ops/scan.h"

namespace cntk::converter {

/// A recurrence that is one direction of ONNX's LSTM, GRU or RNN. The weights are constants in ONNX's layout.
struct OrdinaryCell {
  std::string operation;
  Attributes attributes;
  Values sources;  ///< from outside the loop; side by side, they are the input
  Value input_weights, state_weights, biases;
  Value peepholes;  ///< optional
  Values initial;   ///< h, and then an LSTM's c
};

/// Looks at what a simplified Scan computes, however its gates are spelled. It must emit only its new h.
std::optional<OrdinaryCell> recognise_cell(const Scan& scan);

}  // namespace cntk::converter
