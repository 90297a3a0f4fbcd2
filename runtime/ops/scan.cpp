#include "ops/scan.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/offsets.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

Type with_rows(const Type& type, const Dim& rows) {
  expect_rank_at_least(type, 1, "a value of a recurrence");
  return {type.dtype, Shape{rows} + axes_of(type.shape, 1)};
}

Value step_input(const Value& outer) { return input(with_rows(outer.type(), Dim::symbol(std::string(kRows)))); }

Types infer_emitted(const Attributes& attributes, const Types& inputs) {
  const Graph& body = attributes.graph("body");
  const int64_t states = attributes.integer("states");
  const int64_t scanned = attributes.integer("scanned");
  const Dim& frames = attributes.shape("frames").at(0);
  expect_inputs(inputs, Scan::kScheduleInputs + body.inputs.size());
  for (int64_t i = 0; i < states + scanned + attributes.integer("per_sequence"); ++i) {
    const Dim rows = i >= states && i < states + scanned ? frames : inputs[0].shape.at(0) - 1;
    expect_shape(inputs[Scan::kScheduleInputs + i], with_rows(body.inputs[i].type(), rows).shape,
                 "an operand of a recurrence");
    if (i < states && body.outputs[i].type() != body.inputs[i].type()) {
      fail("a recurrence turns a state of {} into {}", to_string(body.inputs[i].type()),
           to_string(body.outputs[i].type()));
    }
  }
  Types types;
  for (size_t i = states; i < body.outputs.size(); ++i) types.push_back(with_rows(body.outputs[i].type(), frames));
  return types;
}

Types infer_scan(const Attributes& attributes, const Types& inputs) {
  Types types = infer_emitted(attributes, inputs);
  const auto first_state = inputs.begin() + Scan::kScheduleInputs;
  types.insert(types.begin(), first_state, first_state + attributes.integer("states"));
  return types;
}

void run_length_order(const Call& call, const Buffers& buffers) {
  const Offsets offsets = Offsets::of(call, buffers);
  const std::span order(buffers.out<int64_t>(), offsets.count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t sequence) { return std::pair(-offsets.length(sequence), sequence); });
}

Types infer_step_index(const Attributes& attributes, const Types& inputs) {
  const Type frames{DType::i64, attributes.shape("frames")};
  return {frames, frames, inputs.at(1), inputs[1]};
}

/// The frame in each step-major row; the row of each frame; the last row of each sequence; and each empty sequence.
void run_step_index(const Call& call, const Buffers& buffers) {
  const Offsets offsets = Offsets::of(call, buffers);
  const auto* order = buffers.in<int64_t>(1);
  const bool reverse = call.attributes().flag("reverse");
  for (int64_t i = 0; i < offsets.count; ++i) {
    buffers.out<int64_t>(2)[i] = -1;
    buffers.out<int64_t>(3)[i] = offsets.length(i) == 0 ? i : -1;
  }
  for (int64_t step = 0, row = 0; row < call.out[0][0]; ++step) {
    for (int64_t i = 0; i < offsets.count && offsets.length(order[i]) > step; ++i, ++row) {
      const int64_t frame = offsets.frame(order[i], step, reverse);
      buffers.out<int64_t>(0)[row] = frame;
      buffers.out<int64_t>(1)[frame] = buffers.out<int64_t>(2)[order[i]] = row;
    }
  }
}

Values decompose_scan(const Node& node) {
  Scan loop(node);
  const Scan whole = loop;
  const Value& order = node.input(1);
  const Values rows = apply_all(op::step_index, {node.input(0), order},
                                {{"frames", Shape{loop.axis.frames}}, {"reverse", loop.reverse}});
  // A StepLoop reads each state from the rows that the last step emitted, so it emits the states first.
  loop.emitted.clear();
  for (const Scan::State& state : whole.states) loop.emitted.push_back(state.next);
  for (const Value& value : whole.emitted) {
    if (std::ranges::count(loop.emitted, value) == 0) loop.emitted.push_back(value);
  }
  Values inputs{node.input(0), order};
  for (const Scan::State& state : loop.states) inputs.push_back(gather(state.initial, order));
  for (const Scan::Feed& feed : loop.scanned) inputs.push_back(gather(feed.outer, rows[0]));
  for (const Scan::Feed& feed : loop.per_sequence) inputs.push_back(gather(feed.outer, order));
  for (const Scan::Feed& feed : loop.fixed) inputs.push_back(feed.outer);
  const Values steps =
      apply_all(op::step_loop, inputs, node.attributes().with("body", std::make_shared<const Graph>(loop.body())));

  Values results;
  for (size_t i = 0; i < whole.states.size(); ++i) {
    results.push_back(gather(steps[i], rows[2]) + gather(whole.states[i].initial, rows[3]));
  }
  for (const Value& value : whole.emitted) {
    results.push_back(gather(steps[std::ranges::find(loop.emitted, value) - loop.emitted.begin()], rows[1]));
  }
  return results;
}

}  // namespace

const Operation op::scan{.name = "Scan",
                         .summary = "A recurrence over packed sequences, with any body",
                         .attributes = "body states scanned per_sequence frames reverse weights",
                         .infer = infer_scan,
                         .decompose = decompose_scan};

const Operation op::step_loop{.name = "StepLoop",
                              .summary = "A recurrence whose body is run step by step, over a shrinking batch",
                              .attributes = "body states scanned per_sequence frames reverse",
                              .infer = infer_emitted};

const Operation op::length_order{.name = "LengthOrder",
                                 .summary = "The sequences, longest first",
                                 .attributes = "shape",
                                 .infer = infer_index<1>,
                                 .host = run_length_order};

const Operation op::step_index{.name = "StepIndex",
                               .summary = "Reorders frames step by step, for a StepLoop",
                               .attributes = "frames reverse",
                               .infer = infer_step_index,
                               .host = run_step_index};

Scan::Scan(const Node& node)
    : axis{node.input(0), node.attributes().shape("frames")[0]}, reverse(node.attributes().flag("reverse")) {
  const Graph& graph = node.attributes().graph("body");
  const int64_t state_count = node.attributes().integer("states");
  const int64_t scanned_end = state_count + node.attributes().integer("scanned");
  const int64_t per_sequence_end = scanned_end + node.attributes().integer("per_sequence");
  for (int64_t i = 0; i < std::ssize(graph.inputs); ++i) {
    const Value& outer = node.input(kScheduleInputs + i);
    if (i < state_count) {
      states.push_back({outer, graph.inputs[i], {}});
    } else {
      (i < scanned_end ? scanned : i < per_sequence_end ? per_sequence : fixed).push_back({outer, graph.inputs[i]});
    }
  }
  set_results(graph.outputs);
}

Value Scan::add_state(const Value& initial) {
  return states.emplace_back(initial, step_input(initial), Value{}).previous;
}
Value Scan::add_scanned(const Value& frames) { return scanned.emplace_back(frames, step_input(frames)).inner; }
Value Scan::add_per_sequence(const Value& rows) { return per_sequence.emplace_back(rows, step_input(rows)).inner; }

Value Scan::add_fixed(const Value& value) {
  return value.is(op::constant) ? value : fixed.emplace_back(value, input(value.type())).inner;
}

Graph Scan::body() const {
  Graph graph;
  for (const State& state : states) {
    graph.inputs.push_back(state.previous);
    graph.outputs.push_back(state.next);
  }
  for (const auto* feeds : {&scanned, &per_sequence, &fixed}) {
    for (const Feed& feed : *feeds) graph.inputs.push_back(feed.inner);
  }
  graph.outputs.insert(graph.outputs.end(), emitted.begin(), emitted.end());
  return graph;
}

void Scan::set_results(const Values& outputs) {
  for (size_t i = 0; i < states.size(); ++i) states[i].next = outputs[i];
  emitted.assign(outputs.begin() + std::ssize(states), outputs.end());
}

Values Scan::build() const {
  Values inputs{axis.offsets, apply(op::length_order, {axis.offsets}, {{"shape", Shape{axis.batch()}}})};
  for (const State& state : states) inputs.push_back(state.initial);
  for (const auto* feeds : {&scanned, &per_sequence, &fixed}) {
    for (const Feed& feed : *feeds) inputs.push_back(feed.outer);
  }
  return apply_all(op::scan, std::move(inputs),
                   {{"body", std::make_shared<const Graph>(body())},
                    {"states", std::ssize(states)},
                    {"scanned", std::ssize(scanned)},
                    {"per_sequence", std::ssize(per_sequence)},
                    {"frames", Shape{axis.frames}},
                    {"reverse", reverse}});
}

}  // namespace cntk
