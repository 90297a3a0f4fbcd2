#include "step/recomputation.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_set>

#include "graph/rewrite.h"
#include "ops/control.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

using ValueSet = std::unordered_set<Value, ValueHash>;

/// At sizes that stand for a call's.
double usual_bytes(const Value& value) {
  constexpr int64_t kUsualSize = 128;
  const Dim elements = product(value.shape());
  std::vector<std::string> symbols;
  elements.collect_symbols(symbols);
  Sizes sizes;
  for (const std::string& symbol : symbols) sizes.set(symbol, kUsualSize);
  return static_cast<double>(elements.evaluate(sizes)) * static_cast<double>(size_of(value.dtype()));
}

/// A user's code may have effects, and the host's results are few.
bool may_repeat(const Node& node) {
  return !node.inputs().empty() && node.operation().host == nullptr && !node.attributes().has("measured") &&
         !node.attributes().has("turn") && !node.attributes().has("channel") && !is_control(node);
}

Value buffer_of(const Value& value) { return value.is(op::reshape) ? buffer_of(value.operand(0)) : value; }

/// The values of the forward pass that are not computed again.
ValueSet choose_checkpoints(const std::vector<NodePtr>& forward, const ValueSet& read_later) {
  std::unordered_map<const Node*, size_t> positions;
  ValueMap<size_t> last_readers;
  std::vector<double> before{0};  // the bytes that the backward pass wants of the nodes ahead of each
  double wanted = 0;
  for (const NodePtr& node : forward) {
    const size_t position = positions.emplace(node.get(), positions.size()).first->second;
    for (const Value& input : node->inputs()) last_readers[buffer_of(input)] = position;
    before.push_back(before.back());
    for (const Value& value : outputs_of(node)) {
      if (!read_later.contains(value) || !may_repeat(*node)) continue;
      before.back() += usual_bytes(value);
      ++wanted;
    }
  }
  // The bytes that a cut ahead of each node would keep.
  std::vector<double> crossing(forward.size() + 1);
  for (const auto& [value, last] : last_readers) {
    if (!may_repeat(*value.node)) continue;
    crossing[positions.at(value.node.get()) + 1] += usual_bytes(value);
    crossing[last + 1] -= usual_bytes(value);
  }
  std::partial_sum(crossing.begin(), crossing.end(), crossing.begin());

  // With the square root of their number, the cuts and one run take about as much. Each is the cheapest near its place.
  const double run = before.back() / std::max(std::sqrt(wanted), 1.0);
  std::vector<size_t> cuts;
  for (size_t begin = 0; run > 0 && before.back() - before[begin] > run * 1.25; cuts.push_back(begin)) {
    const auto reaching = [&](double share) {
      return std::ranges::lower_bound(before, before[begin] + run * share) - before.begin();
    };
    begin =
        std::min_element(crossing.begin() + reaching(0.75), crossing.begin() + reaching(1.25) + 1) - crossing.begin();
  }
  // The last run is wanted again at once.
  const size_t last_run = cuts.empty() ? 0 : cuts.back();

  ValueSet kept;
  const double trifle = before.back() / std::max(wanted, 1.0) / 64;
  for (const NodePtr& node : forward) {
    const size_t position = positions.at(node.get());
    const auto cut = std::ranges::upper_bound(cuts, position);
    for (const Value& value : outputs_of(node)) {
      const auto last = last_readers.find(value);
      const bool crosses = cut != cuts.end() && last != last_readers.end() && last->second >= *cut;
      if (!node->is(op::reshape) &&
          (crosses || position >= last_run || !may_repeat(*node) || usual_bytes(value) < trifle))
        kept.insert(value);
    }
  }
  return kept;
}

}  // namespace

void recompute_activations(Graph& graph, const Value& loss) {
  const std::vector<NodePtr> forward = sorted_nodes({loss});
  std::unordered_set<const Node*> is_forward;
  for (const NodePtr& node : forward) is_forward.insert(node.get());
  ValueSet read_later;
  for (const NodePtr& node : sorted_nodes(graph.outputs)) {
    if (is_forward.contains(node.get())) continue;
    for (const Value& input : node->inputs()) read_later.insert(buffer_of(input));
  }
  ValueSet kept = choose_checkpoints(forward, read_later);
  for (const Value& output : graph.outputs) kept.insert(buffer_of(output));

  // A copy that nothing comes to read is simply dropped.
  ValueMap<Value> copies;
  const auto again = [&](Values values) {
    for (Value& value : values) {
      if (const auto copy = copies.find(value); copy != copies.end()) value = copy->second;
    }
    return values;
  };
  for (const NodePtr& node : forward) {
    if (!may_repeat(*node)) continue;
    const Values copied = apply_all(node->operation(), again(node->inputs()), node->attributes());
    label_new_nodes(copied, node->label());
    for (const Value& value : outputs_of(node)) {
      if (!kept.contains(value)) copies[value] = copied[value.index];
    }
  }
  rebuild(graph, [&](const NodePtr& node, Values inputs) {
    return is_forward.contains(node.get()) ? outputs_of(node) : with_inputs(node, again(std::move(inputs)));
  });
}

}  // namespace cntk
