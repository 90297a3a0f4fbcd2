#include "ops/recurrent.h"

#include "base/error.h"
#include "base/text.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/scan.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

using Cell = RecurrentLayer::Cell;

Value gate_of(const Value& gates, int64_t first, const Dim& hidden, int64_t count = 1) {
  return slice(gates, -1, hidden * first, hidden * count);
}

Values lstm_step(const RecurrentLayer& layer, const Value& sums, const Value& c) {
  const Dim& hidden = c.dim(1);
  const auto gate = [&](int64_t position, int64_t peephole, const Value& seen) {
    const Value sum = gate_of(sums, position, hidden);
    return layer.gate(layer.peepholes ? sum + slice(layer.peepholes, 0, peephole, 1) * seen : sum);
  };
  const Value taken = gate(0, 0, c);
  const Value next =
      (layer.couples_gates ? 1 - taken : gate(1, 1, c)) * c + taken * layer.candidate(gate_of(sums, 2, hidden));
  return {gate(3, 2, next) * layer.output(next), next};
}

Value gru_step(const RecurrentLayer& layer, const Value& x, const Value& h) {
  const Dim& hidden = h.dim(1);
  const auto recurrent = [&](const Value& state, int64_t gate) {
    return matmul(state, gate_of(layer.state_weights, gate, hidden)) + gate_of(layer.state_bias, gate, hidden);
  };
  const Value reset = layer.gate(gate_of(x, 0, hidden) + recurrent(h, 0));
  const Value update = layer.gate(gate_of(x, 1, hidden) + recurrent(h, 1));
  const Value memory = layer.reset_after_product ? reset * recurrent(h, 2) : recurrent(reset * h, 2);
  const Value candidate = layer.candidate(gate_of(x, 2, hidden) + memory);
  return candidate + update * (h - candidate);
}

}  // namespace

RecurrentLayer::Activation RecurrentLayer::activation(Fn fn) {
  return [fn](const Value& x) { return call(fn, {x}); };
}

Values recur(const Sequences& x, const RecurrentLayer& layer) {
  const Dim& hidden = layer.state_weights.dim(0);
  Scan scan(x.axis, layer.reverse);
  Value bias = layer.input_bias;
  if (layer.cell != Cell::gru) bias = bias + layer.state_bias;
  const Value projected = scan.add_scanned(matmul(x.frames, layer.input_weights) + bias);

  RecurrentLayer inner = layer;
  for (Value* weights : {&inner.state_weights, &inner.state_bias, &inner.peepholes}) {
    if (*weights) *weights = scan.add_fixed(*weights);
  }
  Values states;
  for (size_t i = 0; i < (layer.cell == Cell::lstm ? 2 : 1); ++i) {
    const Value initial = i < layer.initial.size() && layer.initial[i] ? layer.initial[i] : number(x.frames, 0);
    states.push_back(scan.add_state(expand(initial, {x.axis.batch(), hidden})));
  }
  Values next;
  if (layer.cell == Cell::gru) {
    next = {gru_step(inner, projected, states[0])};
  } else {
    const Value sums = projected + matmul(states[0], inner.state_weights);
    next = layer.cell == Cell::lstm ? lstm_step(inner, sums, states[1]) : Values{layer.candidate(sums)};
  }
  next.push_back(next[0]);
  scan.set_results(next);
  Values results = scan.build();
  results.insert(results.begin(), results.back());
  results.pop_back();
  return results;
}

Value cudnn_stack(const Sequences& x, const Value& block, const std::string& cell, int64_t layers, int64_t hidden,
                  bool bidirectional) {
  RecurrentLayer layer;
  if (cell == "lstm" || cell == "gru") {
    layer.cell = cell == "lstm" ? Cell::lstm : Cell::gru;
  } else if (cell == "rnnReLU") {
    layer.candidate = RecurrentLayer::activation(Fn::relu);
  } else if (cell != "rnnTanh") {
    fail("{} is not a kind of recurrent cell", quote(cell));
  }
  const Value weights = flatten_from(block, 0);
  if (layers < 1 || hidden < 1) fail("a stack can't have {} layers of {} units", layers, hidden);
  const int64_t directions = bidirectional ? 2 : 1;
  const Dim width = Dim(hidden) * layer.gates();
  const Dim matrices =
      width * directions * (x.frames.dim(1) + Dim(hidden) * layers + Dim(hidden) * directions * (layers - 1));
  const Dim expected = matrices + width * directions * layers * 2;
  if (expected != weights.dim(0))
    fail("the stack needs {} weights, but has {}", expected.to_string(), weights.dim(0).to_string());

  // The block holds every matrix, and then every bias.
  Dim next_matrix = 0;
  Dim next_bias = matrices;
  const auto take = [&](Dim& position, const Dim& count) {
    return slice(weights, 0, std::exchange(position, position + count), count);
  };
  const auto matrix = [&](const Dim& inputs) {
    return transpose(reshape(take(next_matrix, width * inputs), {width, inputs}), {1, 0});
  };
  Value frames = x.frames;
  for (int64_t depth = 0; depth < layers; ++depth) {
    Values outputs;
    for (int64_t direction = 0; direction < directions; ++direction) {
      layer.reverse = direction == 1;
      layer.input_weights = matrix(frames.dim(1));
      layer.state_weights = matrix(hidden);
      layer.input_bias = take(next_bias, width);
      layer.state_bias = take(next_bias, width);
      outputs.push_back(recur({frames, x.axis}, layer)[0]);
    }
    frames = concat(outputs, 1);
  }
  return frames;
}

}  // namespace cntk
