#pragma once

#include <functional>

#include "ops/sequences.h"

namespace cntk {

/// One direction of a textbook recurrent layer. Gates lie side by side: input, forget, candidate, output for an LSTM;
/// reset, update, candidate for a GRU.
struct RecurrentLayer {
  enum class Cell { plain, gru, lstm };
  using Activation = std::function<Value(const Value&)>;
  static Activation activation(Fn fn);

  int64_t gates() const { return cell == Cell::lstm ? 4 : cell == Cell::gru ? 3 : 1; }

  Cell cell = Cell::plain;
  bool reverse = false;
  Value input_weights;  ///< [inputs, gates * hidden]
  Value state_weights;  ///< [hidden, gates * hidden]
  Value input_bias;     ///< [gates * hidden]
  Value state_bias;
  Value peepholes;  ///< optional, [3, hidden]: input, forget, output
  Values initial;   ///< [batch, hidden] for h, and for an LSTM's c; zeros where missing
  Activation gate = activation(Fn::sigmoid);
  Activation candidate = activation(Fn::tanh);
  Activation output = activation(Fn::tanh);
  bool couples_gates = false;       ///< an LSTM forgets as much as it takes in
  bool reset_after_product = true;  ///< as cuDNN's and PyTorch's GRU does
};

/// Gives h for every frame, and then the final states.
Values recur(const Sequences& x, const RecurrentLayer& layer);

/// A stack of layers whose weights are one block in cuDNN's order.
Value cudnn_stack(const Sequences& x, const Value& block, const std::string& cell, int64_t layers, int64_t hidden,
                  bool bidirectional);

}  // namespace cntk
