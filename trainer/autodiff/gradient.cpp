#include "autodiff/gradient.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "autodiff/markers.h"
#include "autodiff/rules.h"
#include "base/error.h"
#include "graph/operation.h"
#include "ops/attention.h"
#include "ops/conv_pool.h"
#include "ops/custom.h"
#include "ops/elementwise.h"
#include "ops/quantized.h"
#include "ops/scan.h"
#include "ops/shape_ops.h"
#include "passes/passes.h"

namespace cntk {
namespace autodiff {
namespace {

using ValueSet = std::unordered_set<Value, ValueHash>;

const GradientRule* find_rule(const Node& node) {
  static const std::vector<GradientRule> composites{{&op::attention, attention_gradients}, {&op::scan, scan_gradients}};
  for (const auto rules : {elementwise_rules(), movement_rules(), reduction_rules(), layer_rules(), metric_rules(),
                           custom_rules(), std::span(composites)}) {
    for (const GradientRule& rule : rules) {
      if (node.is(*rule.operation)) return &rule;
    }
  }
  return nullptr;
}

/// The real values among `nodes` that change with the variables.
ValueSet find_varying(const std::vector<NodePtr>& nodes, const Values& variables) {
  ValueSet varying(variables.begin(), variables.end());
  for (const NodePtr& node : nodes) {
    const auto varies = [&](const Value& input) { return varying.contains(input); };
    if (node->is(op::stop_gradient) || std::ranges::none_of(node->inputs(), varies)) continue;
    for (const Value& value : outputs_of(node)) {
      if (is_real(value.dtype())) varying.insert(value);
    }
  }
  return varying;
}

/// Replaces the nodes that lie between `variables` and the first `count` outputs with their patches, if they have one.
bool patch_between(Graph& graph, const Values& variables, size_t count, Values (*patch)(const Node&)) {
  const ValueSet varying =
      find_varying(sorted_nodes({graph.outputs.begin(), graph.outputs.begin() + static_cast<int>(count)}), variables);
  return rebuild(graph, [&](const NodePtr& node, Values inputs) {
    const Values rebuilt = with_inputs(node, std::move(inputs));
    const bool varies = std::ranges::any_of(outputs_of(node), [&](const Value& v) { return varying.contains(v); });
    const Values patched = varies ? patch(*rebuilt[0].node) : Values{};
    return patched.empty() ? rebuilt : patched;
  });
}

Values simpler_form(const Node& node) {
  if (node.is(op::elementwise)) return unfuse(node);
  if (node.is(op::custom)) return leave_state(node);
  const bool is_composite =
      node.is(op::conv_nhwc) || (find_rule(node) == nullptr && node.operation().decompose != nullptr);
  return is_composite ? node.operation().decompose(node) : Values{};
}

void prepare(Graph& graph, const Values& variables, size_t count);

Values prepare_scan(const Node& node) {
  if (!node.is(op::scan)) return {};
  Graph body = node.attributes().graph("body");
  prepare(body, body.inputs, body.outputs.size());
  Values results = emit_intermediates(
      Node(op::scan, node.inputs(), node.attributes().with("body", std::make_shared<const Graph>(std::move(body)))));
  results.resize(node.types().size());
  return results;
}

/// Leaves only nodes that have a rule, and whose results that the rule needs are values of the graph.
void prepare(Graph& graph, const Values& variables, size_t count) {
  while (patch_between(graph, variables, count, simpler_form)) {
  }
  patch_between(graph, variables, count, prepare_scan);
}

/// What the readers of a value have passed back so far.
struct Contributions {
  void add(const Value& gradient) { sum = sum ? sum + gradient : gradient; }

  Value total() {
    if (!slices.empty()) add(join_slices(std::exchange(slices, {})));
    return sum;
  }

  Value sum;
  std::vector<SliceGradient> slices;
};

}  // namespace

Value Backward::gradient(int index) const {
  return gradients[index] ? gradients[index] : zeros_like(node->types()[index]);
}

Values backpropagate(const Values& results, const Values& gradients, const Values& variables) {
  const std::vector<NodePtr> nodes = sorted_nodes(results);
  const ValueSet varying = find_varying(nodes, variables);
  ValueMap<Contributions> received;
  for (size_t i = 0; i < results.size(); ++i) {
    if (gradients[i] && varying.contains(results[i])) received[results[i]].add(gradients[i]);
  }

  for (const NodePtr& node : nodes | std::views::reverse) {
    // Whole numbers pass nothing back, which would silently freeze all that comes before.
    if (node->is(op::quantize) && varying.contains(node->input(0)))
      refuse("node {}: quantisation has no gradient", node->label());
    Backward backward{node};
    for (const Value& value : outputs_of(node)) backward.gradients.push_back(received[value].total());
    if (node->is(op::input) || std::ranges::none_of(backward.gradients, &Value::operator bool)) continue;
    const std::string label = "gradient of " + node->label();
    label_new_nodes(backward.gradients, label);
    if (node->is(op::slice)) {
      received[node->input(0)].slices.push_back({node.get(), backward.gradient()});
      continue;
    }
    for (const Value& input : node->inputs()) backward.wanted.push_back(varying.contains(input));
    const Values passed = with_context("node " + node->label(), [&] {
      const GradientRule* rule = find_rule(*node);
      if (rule == nullptr) refuse("{} has no gradient", node->operation().name);
      return rule->apply(backward);
    });
    label_new_nodes(passed, label);
    for (size_t i = 0; i < passed.size(); ++i) {
      if (passed[i] && backward.wanted[i]) received[node->input(i)].add(passed[i]);
    }
  }

  Values found;
  for (const Value& variable : variables) found.push_back(received[variable].total());
  return found;
}

}  // namespace autodiff

Graph gradient(Graph graph, const Values& variables) {
  autodiff::prepare(graph, variables, 1);
  const Value loss = graph.outputs.at(0);
  const Values gradients = autodiff::backpropagate({loss}, {expand(number(loss, 1), loss.shape())}, variables);
  for (size_t i = 0; i < variables.size(); ++i)
    graph.outputs.push_back(gradients[i] ? gradients[i] : autodiff::zeros_like(variables[i].type()));
  prune_scans(graph);
  drop_markers(graph);
  return graph;
}

}  // namespace cntk
