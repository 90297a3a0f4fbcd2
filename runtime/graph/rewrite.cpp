#include "graph/rewrite.h"

#include <algorithm>
#include <stdexcept>

#include "base/error.h"
#include "graph/operation.h"

namespace cntk {
namespace {

Values replaced(const Values& values, const ValueMap<Value>& replacements) {
  Values result;
  result.reserve(values.size());
  for (const Value& value : values) {
    const auto found = replacements.find(value);
    result.push_back(found == replacements.end() ? value : found->second);
  }
  return result;
}

bool are_outputs_of(const NodePtr& node, const Values& values) {
  int index = 0;
  return values.size() == node->types().size() &&
         std::ranges::all_of(values, [&](const Value& value) { return value.node == node && value.index == index++; });
}

void verify_patch(const Node& node, const Values& patch) {
  const auto fits = [](const Type& type, const Value& value) {
    return type.dtype == value.dtype() && std::ranges::equal(type.shape, value.shape(), may_equal);
  };
  if (!std::ranges::equal(node.types(), patch, fits)) {
    throw std::logic_error(format("a rewrite changed the type of {} '{}'", node.operation().name, node.label()));
  }
}

}  // namespace

Uses::Uses(const Graph& graph) {
  std::vector<const Values*> unread{&graph.outputs};
  while (!unread.empty()) {
    const Values& values = *unread.back();
    unread.pop_back();
    for (const Value& value : values) {
      const auto [entry, is_new] = counts_.try_emplace(value);
      ++entry->second;
      if (!is_new) continue;
      // A node is met once, because all its outputs are entered together.
      for (int i = 0; i < std::ssize(value.node->types()); ++i) counts_.try_emplace({value.node, i});
      unread.push_back(&value.node->inputs());
    }
  }
}

int Uses::count(const Value& value) const {
  const auto found = counts_.find(value);
  return found == counts_.end() ? 0 : found->second;
}

void Uses::transfer(const Value& from, const Value& to, bool replaces_a_reader) {
  const int readers = count(from);
  counts_[to] += readers - (replaces_a_reader ? 1 : 0);
}

Values with_inputs(const NodePtr& node, Values inputs) {
  if (inputs == node->inputs()) return outputs_of(node);
  Values values = apply_all(node->operation(), std::move(inputs), node->attributes());
  label_new_nodes(values, node->label());
  return values;
}

bool rebuild(Graph& graph, const std::function<Values(const NodePtr&, Values)>& replace) {
  ValueMap<Value> replacements;
  for (const Value& input : graph.inputs) replacements.emplace(input, input);
  bool changed = false;
  for (const NodePtr& node : sorted_nodes(graph.outputs)) {
    if (replacements.contains({node, 0})) continue;
    Values results;
    try {
      results = replace(node, replaced(node->inputs(), replacements));
    } catch (Error& error) {
      error.add_context("node " + node->label());
      throw;
    }
    if (are_outputs_of(node, results)) continue;
    changed = true;
    label_new_nodes(results, node->label());
    for (int i = 0; i < std::ssize(results); ++i) replacements[{node, i}] = results[i];
  }
  graph.outputs = replaced(graph.outputs, replacements);
  return changed;
}

bool rewrite(Graph& graph, std::span<const Rule> rules) {
  Uses uses(graph);
  return rebuild(graph, [&](const NodePtr& original, Values inputs) {
    Values current = with_inputs(original, std::move(inputs));
    const NodePtr& node = current[0].node;
    if (node != original) {
      for (const Value& value : current) uses.transfer({original, value.index}, value, false);
    }
    for (const Rule& rule : rules) {
      Values patch = rule(node, uses);
      if (patch.empty()) continue;
      verify_patch(*node, patch);
      for (const Value& value : current) {
        uses.transfer(value, patch[value.index], std::ranges::count(node->inputs(), patch[value.index]) != 0);
      }
      return patch;
    }
    return current;
  });
}

bool rewrite(Graph& graph, const Rule& rule) { return rewrite(graph, std::span(&rule, 1)); }

Values substitute(const Values& values, ValueMap<Value> replacements, std::string_view symbol, const Dim& size) {
  for (const NodePtr& node : sorted_nodes(values)) {
    if (replacements.contains({node, 0})) continue;
    Attributes attributes = node->attributes();
    for (const auto& [name, attribute] : node->attributes().entries()) {
      if (symbol.empty() || !std::holds_alternative<Shape>(attribute)) continue;
      Shape shape = std::get<Shape>(attribute);
      for (Dim& dim : shape) dim = dim.substitute(symbol, size);
      attributes.set(name, std::move(shape));
    }
    Values inputs = replaced(node->inputs(), replacements);
    if (inputs == node->inputs() && attributes == node->attributes()) continue;
    const Values rebuilt = apply_all(node->operation(), std::move(inputs), std::move(attributes));
    label_new_nodes(rebuilt, node->label());
    for (const Value& value : rebuilt) replacements[{node, value.index}] = value;
  }
  return replaced(values, replacements);
}

}  // namespace cntk
