// Rules that leave in the body of a Scan only what depends on its state.

#include <algorithm>

#include <utility>
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/scan.h"
#include "ops/shape_ops.h"
#include "passes/passes.h"
#include "passes/rules.h"

namespace cntk::rules {
namespace {

/// What a value in a body changes with. The bits combine.
enum Variation : uint8_t { kNothing = 0, kSequence = 1, kFrame = 2, kStays = 3 };

/// Whether the value's shape fits its variation: rows first if it has any, and nowhere else.
bool can_leave(const Value& value, int variation) {
  const Shape& shape = value.shape();
  if (variation != kNothing && (shape.empty() || shape[0] != Dim::symbol(std::string(kRows)))) return false;
  return std::all_of(shape.begin() + (variation == kNothing ? 0 : 1), shape.end(),
                     [](const Dim& dim) { return dim.substitute(kRows, 0) == dim; });
}

ValueMap<int> classify(const Scan& scan, const std::vector<NodePtr>& nodes) {
  ValueMap<int> variations;
  for (const Scan::State& state : scan.states) variations[state.previous] = kStays;
  for (const Scan::Feed& feed : scan.scanned) variations[feed.inner] = kFrame;
  for (const Scan::Feed& feed : scan.per_sequence) variations[feed.inner] = kSequence;
  for (const NodePtr& node : nodes) {
    int variation = kNothing;
    for (const Value& input : node->inputs()) variation |= variations[input];
    for (const Value& value : outputs_of(node))
      variations.emplace(value, can_leave(value, variation) ? variation : kStays);
  }
  return variations;
}

Values rebuilt(Scan& scan, const ValueMap<Value>& replacements) {
  scan.set_results(substitute(scan.body().outputs, replacements));
  const Uses uses(scan.body());
  for (auto* feeds : {&scan.scanned, &scan.per_sequence, &scan.fixed}) {
    std::erase_if(*feeds, [&](const Scan::Feed& feed) { return uses.count(feed.inner) == 0; });
  }
  return scan.build();
}

}  // namespace

bool is_column_slice(const Value& value) {
  return value.is(op::slice) && value.attributes().integer("axis") == value.rank() - 1 &&
         value.attributes().integer("step") == 1 && is_static(value.attributes().shape("range")) &&
         value.operand(0).dim(-1).is_constant();
}

Values hoist_invariants(const NodePtr& node, const Uses& /*uses*/) {
  if (!node->is(op::scan)) return {};
  Scan scan(*node);
  const Graph body = scan.body();
  const std::vector<NodePtr> nodes = sorted_nodes(body.outputs);
  ValueMap<int> variations = classify(scan, nodes);
  Values read_inside = body.outputs;
  for (const NodePtr& inner : nodes) {
    if (variations[{inner, 0}] == kStays)
      read_inside.insert(read_inside.end(), inner->inputs().begin(), inner->inputs().end());
  }
  ValueMap<Value> outside;
  for (size_t i = 0; i < body.inputs.size(); ++i) outside[body.inputs[i]] = node->input(Scan::kScheduleInputs + i);

  ValueMap<Value> replacements;
  for (Value value : read_inside) {
    const int variation = variations[value];
    // Outside, a slice would be a copy; inside, it is read in place.
    while (variation != kNothing && is_column_slice(value)) value = Value(value.operand(0));
    if (variation == kStays || value.is(op::input) || value.is(op::constant) || replacements.contains(value)) continue;
    const Value hoisted =
        substitute({value}, outside, kRows, variation == kFrame ? scan.axis.frames : scan.axis.batch())[0];
    replacements[value] = variation == kFrame      ? scan.add_scanned(hoisted)
                          : variation == kSequence ? scan.add_per_sequence(hoisted)
                                                   : scan.add_fixed(hoisted);
  }
  return replacements.empty() ? Values{} : rebuilt(scan, replacements);
}

Values tidy_feeds(const NodePtr& node, const Uses& /*uses*/) {
  if (!node->is(op::scan)) return {};
  Scan scan(*node);
  ValueMap<Value> replacements;
  for (const Scan::Feed& feed : scan.fixed) {
    if (feed.outer.is(op::constant)) replacements[feed.inner] = feed.outer;
  }
  ValueMap<Value> inner_of;
  for (const Scan::Feed& feed : std::vector(scan.scanned)) {
    const bool sliced = feed.outer.rank() > 1 && is_column_slice(feed.outer);
    const Value& whole = sliced ? feed.outer.operand(0) : feed.outer;
    if (!inner_of.contains(whole)) inner_of[whole] = sliced ? scan.add_scanned(whole) : feed.inner;
    const Value inner = sliced ? with_inputs(feed.outer.node, {inner_of[whole]})[0] : inner_of[whole];
    if (inner != feed.inner) replacements[feed.inner] = inner;
  }
  return replacements.empty() ? Values{} : rebuilt(scan, replacements);
}

Values split_dense_of_concat(const NodePtr& node, const Uses& /*uses*/) {
  if (!node->is(op::dense) || !is_plain_layer({node, 0})) return {};
  const Value& joined = node->input(0);
  if (!joined.is(op::concat) || joined.attributes().integer("axis") != joined.rank() - 1) return {};
  if (!std::ranges::all_of(joined.node->inputs(), [](const Value& part) { return part.dim(-1).is_constant(); }))
    return {};
  Value sum = node->input(kBias);
  Dim row = 0;
  for (const Value& part : joined.node->inputs()) {
    sum = sum + matmul(part, slice(node->input(kWeights), 0, std::exchange(row, row + part.dim(-1)), part.dim(-1)));
  }
  return {sum};
}

Values slice_before_elementwise(const NodePtr& node, const Uses& /*uses*/) {
  if (!is_column_slice({node, 0})) return {};
  const std::optional<Fn> fn = function_of(*node->input(0).node);
  if (!fn) return {};
  const Shape& range = node->attributes().shape("range");
  Values operands = node->input(0).node->inputs();
  for (Value& operand : operands) {
    if (operand.rank() > 0 && operand.dim(-1) != 1) operand = slice(operand, -1, range[0], range[1]);
  }
  return {call(*fn, operands)};
}

}  // namespace cntk::rules

namespace cntk {

void prune_scans(Graph& graph) {
  const Uses uses(graph);
  rebuild(graph, [&](const NodePtr& node, Values inputs) {
    Values results = with_inputs(node, std::move(inputs));
    if (!node->is(op::scan)) return results;
    Scan scan(*results[0].node);
    const Values all = std::exchange(scan.emitted, {});
    const int states = static_cast<int>(scan.states.size());
    for (int i = 0; i < std::ssize(all); ++i) {
      if (uses.count({node, states + i}) > 0 && std::ranges::count(scan.emitted, all[i]) == 0)
        scan.emitted.push_back(all[i]);
    }
    if (scan.emitted == all) return results;
    const Values kept = rules::rebuilt(scan, {});
    std::copy_n(kept.begin(), states, results.begin());
    for (int i = 0; i < std::ssize(all); ++i) {
      const size_t place = std::ranges::find(scan.emitted, all[i]) - scan.emitted.begin();
      results[states + i] = place < scan.emitted.size() ? kept[states + place] : Value{};
    }
    return results;
  });
}

}  // namespace cntk
