// Layers of a recurrent network need each other only frame by frame. In one Scan, a device can overlap them.

#include <algorithm>
#include <unordered_set>

#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/scan.h"
#include "ops/shape_ops.h"
#include "passes/passes.h"
#include "passes/rules.h"

namespace cntk {
namespace {

using NodeSet = std::unordered_set<const Node*>;

/// Takes the work between two Scans, and then the upper one, into the body of the lower.
class Stack {
 public:
  Stack(const NodePtr& lower, const NodeSet& after_lower) : lower_(lower), after_lower_(after_lower), scan_(*lower) {}

  /// What replaces the results of both. Empty if `upper` needs more of the lower Scan than its current frame.
  ValueMap<Value> with(const NodePtr& upper) {
    const Scan next(*upper);
    ValueMap<Value> inner;
    for (const Scan::Feed& feed : next.scanned) {
      if (!follows(feed.outer)) {
        scan_.scanned.push_back(feed);
        continue;
      }
      const Value& frame = inner[feed.inner] = inside(feed.outer);
      if (!frame || frame.type() != feed.inner.type()) return {};
    }
    const auto follows_lower = [&](const Value& value) { return follows(value); };
    if (std::ranges::any_of(next.states, follows_lower, &Scan::State::initial) ||
        std::ranges::any_of(next.per_sequence, follows_lower, &Scan::Feed::outer) ||
        std::ranges::any_of(next.fixed, follows_lower, &Scan::Feed::outer))
      return {};

    Scan joined = next;
    joined.set_results(substitute(next.body().outputs, inner));
    const size_t states = scan_.states.size();
    const size_t emitted = scan_.emitted.size();
    append(scan_.states, joined.states);
    append(scan_.per_sequence, joined.per_sequence);
    append(scan_.fixed, joined.fixed);
    append(scan_.emitted, joined.emitted);
    const Values results = scan_.build();
    label_new_nodes(results, upper->label());

    ValueMap<Value> replacements;
    const auto replace = [&](const NodePtr& node, size_t own_states, size_t first_state, size_t first_emitted) {
      for (const Value& value : outputs_of(node)) {
        const auto i = static_cast<size_t>(value.index);
        replacements[value] =
            results[i < own_states ? first_state + i : scan_.states.size() + first_emitted + i - own_states];
      }
    };
    replace(lower_, states, 0, 0);
    replace(upper, next.states.size(), states, emitted);
    return replacements;
  }

 private:
  template <class T>
  static void append(std::vector<T>& items, const std::vector<T>& more) {
    items.insert(items.end(), more.begin(), more.end());
  }

  bool follows(const Value& value) const { return after_lower_.contains(value.node.get()); }

  /// A vector for each frame, as the body sees it; or null.
  Value inside(const Value& value) {
    if (const auto found = known_.find(value); found != known_.end()) return found->second;
    const Dim& frames = scan_.axis.frames;
    if (value.rank() < 2 || !value.dim(-1).is_constant() || product(value.shape()) != frames * value.dim(-1)) return {};
    return known_[value] =
               follows(value) ? moved_inside(value) : scan_.add_scanned(reshape(value, {frames, value.dim(-1)}));
  }

  Value moved_inside(const Value& value) {
    if (value.node == lower_) {
      const int64_t position = value.index - std::ssize(scan_.states);
      return position >= 0 && value.rank() == 2 ? scan_.emitted[position] : Value{};
    }
    if (value.is(op::reshape)) return inside(value.operand(0));
    const std::optional<Fn> fn = function_of(*value.node);
    if (!fn && !(value.is(op::dense) && rules::is_plain_layer(value))) return {};
    Values operands = value.node->inputs();
    for (Value& operand : std::span(operands).first(fn ? operands.size() : 1)) {
      if (!operand.is(op::constant) || operand.rank() > 1) operand = inside(operand);
      if (!operand) return {};
    }
    return fn ? call(*fn, operands) : with_inputs(value.node, operands)[0];
  }

  NodePtr lower_;
  const NodeSet& after_lower_;
  Scan scan_;
  ValueMap<Value> known_;
};

bool runs_in_step(const Node& a, const Node& b) {
  return b.is(op::scan) && a.input(0) == b.input(0) && a.attributes().flag("reverse") == b.attributes().flag("reverse");
}

/// Offers the Scan at `position` the first one that follows from it.
bool stack_on(Graph& graph, const std::vector<NodePtr>& nodes, size_t position, const Target& target) {
  const NodePtr& lower = nodes[position];
  NodeSet after{lower.get()};
  for (const NodePtr& node : std::span(nodes).subspan(position + 1)) {
    if (std::ranges::none_of(node->inputs(), [&](const Value& input) { return after.contains(input.node.get()); }))
      continue;
    after.insert(node.get());
    if (!node->is(op::scan)) continue;
    const ValueMap<Value> replacements =
        runs_in_step(*lower, *node) ? Stack(lower, after).with(node) : ValueMap<Value>{};
    if (replacements.empty()) return false;
    Graph fused{{}, {replacements.begin()->second}};
    for_each_body(fused, op::scan, fuse_elementwise);
    if (!target.overlaps_stages(*fused.outputs[0].node)) return false;
    graph.outputs = substitute(graph.outputs, replacements);
    return true;
  }
  return false;
}

}  // namespace

void stack_scans(Graph& graph, const Target& target) {
  if (!target.overlaps_stages) return;
  std::vector<NodePtr> nodes = sorted_nodes(graph.outputs);
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (!nodes[i]->is(op::scan) || !stack_on(graph, nodes, i, target)) continue;
    prune_scans(graph);
    return stack_scans(graph, target);
  }
}

}  // namespace cntk
