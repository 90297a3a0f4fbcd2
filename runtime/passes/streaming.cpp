#include "passes/streaming.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "graph/rewrite.h"
#include "ops/elementwise.h"
#include "ops/scan.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

bool reads_offsets(const NodePtr& node) {
  return std::ranges::any_of(node->inputs(),
                             [](const Value& input) { return input.is(op::input) && input.attributes().flag("host"); });
}

/// A causal window is its frame and some earlier ones.
Values causal_window_to_shifts(const NodePtr& node, const Uses& /*uses*/) {
  if (!node->is(op::gather) || !node->input(1).is(op::window_index)) return {};
  const Attributes& window = node->input(1).attributes();
  if (window.text("padding") != "causal" || window.integer("stride") != 1) return {};
  const Sequences x{node->input(0), {node->input(1).operand(0), node->input(0).dim(0)}};
  Values taps;
  for (int64_t back = window.integer("kernel") - 1; back >= 0; --back) {
    const int64_t delay = back * window.integer("dilation");
    const Value nothing = expand(number(x.frames, 0), Shape{x.axis.batch(), delay} + axes_of(x.frames.shape(), 1));
    taps.push_back(unsqueeze(delay == 0 ? x.frames : shift(x, delay, nothing), 1));
  }
  return {concat(taps, 1)};
}

/// A delay is a chain of states.
Values shift_to_scan(const NodePtr& node, const Uses& /*uses*/) {
  if (!node->is(op::shift) || node->attributes().integer("delay") < 0) return {};
  Scan scan({node->input(1), node->input(0).dim(0)}, false);
  Value value = scan.add_scanned(node->input(0));
  for (int64_t back = 0; back < node->attributes().integer("delay"); ++back) {
    const Value previous = scan.add_state(squeeze(slice(node->input(2), 1, back, 1), 1));
    scan.states.back().next = std::exchange(value, previous);
  }
  scan.emitted = {value};
  return {scan.build().back()};
}

void check_never_looks_ahead(const ModelGraph& model) {
  if (model.batching != Batching::any)
    refuse("this model can't be fed in pieces: it works on whole batches or padded sequences");
  std::unordered_set<const Node*> knows_last_frame;
  for (const NodePtr& node : sorted_nodes(model.graph.outputs)) {
    const auto reject = [&](std::string_view reason) {
      refuse("this model can't be fed in pieces: node {} {}", node->label(), reason);
    };
    // The last frame so far is a fine result, as long as it does not flow back into the frames.
    const bool is_last =
        node->is(op::edge_index) && node->attributes().flag("from_end") && node->attributes().integer("distance") == 0;
    if (is_last) knows_last_frame.insert(node.get());
    for (const Value& input : node->inputs()) {
      if (knows_last_frame.contains(input.node.get())) knows_last_frame.insert(node.get());
    }
    const bool broadcasts = node->is(op::gather) && node->input(1).is(op::owner_index);
    if (knows_last_frame.contains(node.get()) && (broadcasts || node->is(op::scan)))
      reject("looks ahead, to the last frame");
    if (node->is(op::shift) || (node->is(op::scan) && node->attributes().flag("reverse")))
      reject("looks ahead, to later frames");
    if (node->is(op::scan) && !node->input(0).is(op::input)) reject("runs over an axis that is not an input's");
    const bool frame_by_frame =
        node->is(op::scan) || node->is(op::length_order) || node->is(op::owner_index) || is_last;
    if (reads_offsets(node) && !frame_by_frame) reject("needs the whole sequence, and so may look ahead");
  }
}

}  // namespace

bool looks_along_sequences(const Graph& graph) {
  return std::ranges::any_of(sorted_nodes(graph.outputs), reads_offsets);
}

void carry_state_between_calls(ModelGraph& model) {
  rewrite(model.graph, causal_window_to_shifts);
  rewrite(model.graph, shift_to_scan);
  check_never_looks_ahead(model);

  const Value continues = input({DType::f32, {Dim::symbol(std::string(kBatch))}});
  model.continues = model.add_input(continues);
  Values final_states;
  rewrite(model.graph, [&](const NodePtr& node, const Uses&) -> Values {
    if (!node->is(op::scan)) return {};
    Scan scan(*node);
    for (Scan::State& state : scan.states) {
      const Value carried = input(state.initial.type());
      if (!is_static(axes_of(carried.shape(), 1))) refuse("a state of varying size can't be carried between calls");
      const Value flag = reshape(cast(continues, carried.dtype()), continues.shape() + Shape(carried.rank() - 1, 1));
      state.initial = call(Fn::select, {flag, carried, state.initial});
      model.carried.push_back({model.add_input(carried), -1});
    }
    Values results = scan.build();
    final_states.insert(final_states.end(), results.begin(), results.begin() + std::ssize(scan.states));
    return results;
  });
  for (size_t i = 0; i < final_states.size(); ++i) model.carried[i].output = model.add_output(final_states[i]);
}

}  // namespace cntk
