#include "ops/conv_pool.h"
#include "ops/elementwise.h"
#include "ops/leaves.h"
#include "ops/matmul.h"
#include "ops/recurrent.h"
#include "ops/reductions.h"
#include "ops/scan.h"
#include "ops/shape_ops.h"
#include "support/cases.h"

namespace cntk::test {
namespace {

using Cell = RecurrentLayer::Cell;

Value sigmoid(const Value& x) { return call(Fn::sigmoid, {x}); }
Value squash(const Value& x) { return call(Fn::tanh, {x}); }

Values textbook(Builder& b, RecurrentLayer layer, int64_t hidden, std::optional<Sequences> x = {}) {
  const int64_t width = layer.gates() * hidden;
  layer.input_weights = b.matrix(x ? x->frames.dim(1).constant() : 10, width);
  layer.state_weights = b.matrix(hidden, width);
  layer.input_bias = b.weights({width}, 4);
  layer.state_bias = b.weights({width}, 4);
  layer.initial = {b.batch({hidden}) * 0.5};
  return recur(x ? *x : b.sequences({10}), layer);
}

/// The first three layers can overlap. The last begins from a final state, and so must wait.
Values stacked_layers(Builder& b) {
  const Sequences x = b.sequences({48});
  const Values first = textbook(b, {.cell = Cell::lstm}, 48, x);
  const Values second = textbook(b, {.cell = Cell::gru}, 70, {{first[0] + x.frames, x.axis}});
  const Values third = textbook(b, {.cell = Cell::lstm}, 70, {{call(Fn::relu, {second[0]}), x.axis}});
  RecurrentLayer last{.input_weights = b.matrix(70, 48),
                      .state_weights = b.matrix(48, 48),
                      .input_bias = b.weights({48}),
                      .state_bias = b.weights({48}),
                      .initial = {first[2]}};
  return {recur({third[0], x.axis}, last)[0], second[1], first[0]};
}

/// As CNTK's speech models have it: a product for each gate, peepholes, a stabiliser and a projection.
Values projected_lstm(Builder& b) {
  const Sequences x = b.sequences({12});
  Scan scan(x.axis, false);
  const Value frame = scan.add_scanned(x.frames);
  const Value h = scan.add_state(expand(number(frame, 0.1), {x.axis.batch(), 40}));
  const Value c = scan.add_state(expand(number(frame, 0.1), {x.axis.batch(), 100}));
  const Value steadied = h * call(Fn::exp, {b.weights({1}, 16)});
  const auto sum = [&] {
    return matmul(frame, b.matrix(12, 100)) + b.weights({100}, 4) + matmul(steadied, b.matrix(40, 100));
  };
  const auto gate = [&](const Value& seen) { return sigmoid(sum() + seen * b.weights({100}, 4)); };
  const Value cell = gate(c) * c + gate(c) * squash(sum());
  const Value output = matmul(gate(cell) * squash(cell), b.matrix(100, 40));
  scan.set_results({output, cell, output});
  return scan.build();
}

/// Not a cell: it runs step by step.
Values attention(Builder& b) {
  const Sequences x = b.sequences({6});
  Scan scan(x.axis, true);
  const Value memory = scan.add_per_sequence(b.batch({5, 6}));
  const Value h = scan.add_state(b.batch({6}));
  const Value weights = softmax(matmul(concat({h, scan.add_scanned(x.frames)}, 1), b.matrix(12, 5)));
  const Value next = squash(squeeze(matmul(unsqueeze(weights, 1), memory), 1) + h);
  scan.set_results({next, next, weights});
  return scan.build();
}

Values loop_over_images(Builder& b) {
  const Sequences x = b.sequences({3, 5, 5});
  Scan scan(x.axis, false);
  const Value h = scan.add_state(b.batch({3, 5, 5}));
  const Value next = squash(conv(h, b.weights({3, 3, 3, 3}, 54), {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {5, 5}}) +
                            scan.add_scanned(x.frames));
  scan.set_results({next, next});
  return scan.build();
}

Values scalar_gate(Builder& b) {
  const Sequences x = b.sequences({20});
  Scan scan(x.axis, false);
  const Value h = scan.add_state(b.batch({20}));
  const Value older = scan.add_state(b.batch({20}));
  const Value gate = sigmoid(matmul(h, b.matrix(20, 1)) + scan.add_per_sequence(b.batch({1})));
  const Value next = gate * older + (1 - gate) * scan.add_scanned(x.frames);
  scan.set_results({next, h, older, gate});
  return scan.build();
}

void add_recurrences(std::vector<Case>& cases) {
  for (const int64_t hidden : {3, 50, 300}) {
    cases.push_back({"lstm_" + std::to_string(hidden), [hidden](Builder& b) {
                       return textbook(b, {.cell = Cell::lstm, .reverse = hidden == 50}, hidden);
                     }});
  }
  cases.push_back({"gru", [](Builder& b) { return textbook(b, {.cell = Cell::gru}, 140); }});
  cases.push_back({"gru_reset_first",
                   [](Builder& b) { return textbook(b, {.cell = Cell::gru, .reset_after_product = false}, 170); }});
  cases.push_back({"plain_recurrence", [](Builder& b) { return textbook(b, {.reverse = true}, 33); }});
  cases.push_back({"stacked_layers", stacked_layers});
  cases.push_back({"projected_lstm", projected_lstm});
  cases.push_back({"scalar_gate", scalar_gate});
  cases.push_back({"attention", attention});
  cases.push_back({"loop_over_images", loop_over_images});
}

}  // namespace

void add_sequence_cases(std::vector<Case>& cases) {
  add_recurrences(cases);
  cases.push_back({"shifts", [](Builder& b) {
                     const Sequences x = b.sequences({7});
                     return Values{shift(x, 1, expand(number(x.frames, 2), {x.axis.batch(), 1, 7})),
                                   shift(x, -2, b.batch({2, 7}))};
                   }});
  cases.push_back({"per_sequence", [](Builder& b) {
                     const Sequences x = b.sequences({18});
                     Values results{edge_frames(x, true), edge_frames(x, false, 1),
                                    x.frames + broadcast_to_frames(b.batch({18}), x.axis)};
                     for (const char* kind : {"sum", "mean", "max", "log_sum_exp"})
                       results.push_back(segment_reduce(x.frames, x.axis.offsets, kind));
                     return results;
                   }});
  cases.push_back({"sizes_from_data", [](Builder& b) {
                     const Sequences x = b.sequences({4});
                     const Value condition = squeeze(b.sequences({1}).frames, 1);
                     const Sequences chosen =
                         where({call(Fn::greater, {condition, number(condition, 0)}), x.axis}, "chosen");
                     const Value rows = frame_index(chosen, x.axis);
                     const Value picked = gather(x.frames, rows);
                     const Value padded = gather(picked, unpack_index(chosen.axis, "longest"), 0, -1);
                     return Values{padded, scatter_rows(pack(padded * 2, chosen.axis), rows, x.axis.frames)};
                   }});
  cases.push_back({"convolution_along_time", [](Builder& b) {
                     using enum SequenceWindow::Padding;
                     const Sequences x = b.sequences({8});
                     const auto convolved = [&](const SequenceWindow& window, const char* symbol) {
                       return matmul(flatten_from(sliding_windows(x, window, symbol).frames, 1), b.matrix(24, 5));
                     };
                     return Values{convolved({3, 1, 2, causal}, "a"), convolved({3, 2, 1, centered}, "b"),
                                   convolved({3, 1, 1, none}, "c")};
                   }});
}

}  // namespace cntk::test
