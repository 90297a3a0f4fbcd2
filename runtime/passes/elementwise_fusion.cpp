#include <algorithm>

#include "ops/elementwise.h"
#include "ops/scan.h"
#include "passes/passes.h"
#include "passes/rules.h"

namespace cntk {
namespace {

// Keeps a kernel's registers in the first-level cache, and its arguments within what a GPU accepts.
constexpr size_t kMaxInstructions = 192;

struct Reader {
  size_t position;
  const Node* node;
  size_t input;
};

/// Builds one node from the members of a group.
class Fusion {
 public:
  explicit Fusion(const ValueMap<Value>& rebuilt) : rebuilt_(rebuilt) {}

  void add(const NodePtr& member) {
    std::vector<int> operands;
    for (size_t i = 0; i < member->inputs().size(); ++i) {
      const auto inside = positions_.find(member->input(i));
      operands.push_back(inside != positions_.end() ? inside->second : read(*member, i));
    }
    const std::vector<int> results = code_.inline_call(member->attributes().expression("code"), operands);
    for (const Value& value : outputs_of(member)) positions_[value] = results[value.index];
  }

  Values finish(const Values& results, const Shape& shape) {
    for (const Value& result : results) code_.results.push_back(positions_.at(result));
    Attributes attributes{{"code", code_}, {"shape", shape}};
    if (std::ranges::any_of(columns_, [](int64_t column) { return column >= 0; })) attributes.set("columns", columns_);
    return apply_all(op::elementwise, inputs_, attributes);
  }

 private:
  int read(const Node& member, size_t position) {
    Value value = rebuilt_.at(member.input(position));
    if (const auto number = uniform_number(value)) return code_.append({Fn::constant, value.dtype(), {}, *number});
    int64_t column = first_column(member, position);
    if (rules::is_column_slice(value) && (column >= 0 || value.dim(-1) == member.types()[0].shape.back())) {
      column = std::max<int64_t>(column, 0) + value.attributes().shape("range")[0].constant();
      value = Value(value.operand(0));
    }
    int index = 0;
    while (index < std::ssize(inputs_) && (inputs_[index] != value || columns_[index] != column)) ++index;
    if (index == std::ssize(inputs_)) {
      inputs_.push_back(value);
      columns_.push_back(column);
    }
    return code_.append({Fn::input, value.dtype(), {index}});
  }

  const ValueMap<Value>& rebuilt_;
  Expression code_;
  Values inputs_;
  Ints columns_;
  ValueMap<int> positions_;
};

/// A group runs where its last member stood. A node joins the group that reads it first, so every other reader comes
/// later still, and no cycle can form. Returns the position of each node's group.
std::vector<size_t> form_groups(const std::vector<NodePtr>& nodes, ValueMap<std::vector<Reader>>& readers) {
  std::vector<size_t> group(nodes.size());
  std::vector<size_t> instructions(nodes.size());
  for (size_t i = nodes.size(); i-- > 0;) {
    group[i] = i;
    if (!nodes[i]->is(op::elementwise)) continue;
    instructions[i] = nodes[i]->attributes().expression("code").code.size();
    std::vector<Reader> all;
    for (const Value& value : outputs_of(nodes[i])) all.insert(all.end(), readers[value].begin(), readers[value].end());
    size_t first = nodes.size();
    for (const Reader& reader : all) first = std::min(first, group[reader.position]);
    const auto reads_shifted = [&](const Reader& reader) {
      return group[reader.position] == first && first_column(*reader.node, reader.input) >= 0;
    };
    if (first < nodes.size() && nodes[first]->is(op::elementwise) &&
        nodes[first]->types()[0].shape == nodes[i]->types()[0].shape && std::ranges::none_of(all, reads_shifted) &&
        instructions[first] + instructions[i] <= kMaxInstructions) {
      group[i] = first;
      instructions[first] += instructions[i];
    }
  }
  return group;
}

}  // namespace

void fuse_elementwise(Graph& graph) {
  for_each_body(graph, op::scan, fuse_elementwise);
  const std::vector<NodePtr> nodes = sorted_nodes(graph.outputs);
  ValueMap<std::vector<Reader>> readers;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (size_t k = 0; k < nodes[i]->inputs().size(); ++k)
      readers[nodes[i]->input(k)].push_back({i, nodes[i].get(), k});
  }
  const std::vector<size_t> group = form_groups(nodes, readers);

  std::vector<std::vector<NodePtr>> members(nodes.size());
  ValueMap<Value> rebuilt;
  for (size_t i = 0; i < nodes.size(); ++i) {
    members[group[i]].push_back(nodes[i]);
    if (group[i] != i) continue;
    Values results;
    Values made;
    if (nodes[i]->is(op::elementwise)) {
      Fusion fusion(rebuilt);
      const auto is_outside = [&](const Reader& reader) { return group[reader.position] != i; };
      for (const NodePtr& member : members[i]) {
        fusion.add(member);
        std::ranges::copy_if(outputs_of(member), std::back_inserter(results), [&](const Value& value) {
          return std::ranges::any_of(readers[value], is_outside) || std::ranges::count(graph.outputs, value) != 0;
        });
      }
      made = fusion.finish(results, nodes[i]->types()[0].shape);
      label_new_nodes(made, nodes[i]->label());
    } else {
      Values inputs;
      for (const Value& input : nodes[i]->inputs()) inputs.push_back(rebuilt.at(input));
      results = outputs_of(nodes[i]);
      made = with_inputs(nodes[i], inputs);
    }
    for (size_t k = 0; k < results.size(); ++k) rebuilt[results[k]] = made[k];
  }
  for (Value& output : graph.outputs) output = rebuilt.at(output);
}

}  // namespace cntk
