#include "graph/graph.h"

#include <algorithm>
#include <memory_resource>
#include <ranges>
#include <unordered_set>

#include "base/budget.h"
#include "base/error.h"
#include "graph/operation.h"

namespace cntk {
namespace {

constexpr size_t kMaxRank = 16;

void check_attribute_names(const Operation& operation, const Attributes& attributes) {
  for (const auto& [name, value] : attributes.entries()) {
    const auto is_it = [&](const auto& word) { return std::ranges::equal(word, name); };
    if (name != "storage" && std::ranges::none_of(std::views::split(operation.attributes, ' '), is_it))
      fail("{} has no attribute '{}'", operation.name, name);
  }
}

void check_fixed_sizes(const Shape& shape) {
  std::array<int64_t, kMaxRank> sizes{};
  std::ranges::transform(shape, sizes.begin(), [](const Dim& dim) { return dim.is_constant() ? dim.constant() : 1; });
  if (std::ranges::min(sizes) < 0) fail("the result would have the shape {}", to_string(shape));
  element_count(std::span(sizes).first(shape.size()));
}

}  // namespace

const Type& Value::type() const { return node->types()[index]; }

const Dim& Value::dim(int axis) const {
  if (axis < -rank() || axis >= rank()) fail("the shape {} has too few axes", to_string(shape()));
  return shape()[axis < 0 ? axis + rank() : axis];
}

bool Value::is(const Operation& operation) const { return node->is(operation); }
const Value& Value::operand(size_t position) const { return node->input(position); }
const Attributes& Value::attributes() const { return node->attributes(); }

Node::Node(const Operation& operation, Values inputs, Attributes attributes)
    : operation_(&operation), inputs_(std::move(inputs)), attributes_(std::move(attributes)) {
  constexpr int64_t kOperandsPerNode = 8;  // take about as much memory and time as a node
  Budget::spend(Resource::nodes, 1 + std::ssize(inputs_) / kOperandsPerNode);
  check_attribute_names(operation, attributes_);
  Types given;
  given.reserve(inputs_.size());
  for (const Value& input : inputs_) {
    if (!input) fail("an operand of {} is missing", operation.name);
    given.push_back(input.type());
  }
  types_ = operation.infer(attributes_, given);
  for (Type& type : types_) {
    if (type.shape.size() > kMaxRank) refuse("a tensor has {} axes; the limit is {}", type.shape.size(), kMaxRank);
    check_fixed_sizes(type.shape);
    if (type.dtype == DType::f32 && attributes_.has("storage")) type.dtype = attributes_.dtype("storage");
  }
}

Node::~Node() {
  // Releasing a long chain recursively would overflow the stack.
  Values orphans = std::move(inputs_);
  while (!orphans.empty()) {
    const NodePtr node = std::move(orphans.back().node);
    orphans.pop_back();
    if (node.use_count() == 1) std::ranges::move(std::exchange(node->inputs_, {}), std::back_inserter(orphans));
  }
}

// By name, because a device module has its own copy of the table.
bool Node::is(const Operation& operation) const { return operation_->name == operation.name; }

Values outputs_of(const NodePtr& node) {
  Values values;
  for (int i = 0; i < std::ssize(node->types()); ++i) values.push_back({node, i});
  return values;
}

Values apply_all(const Operation& operation, Values inputs, Attributes attributes) {
  return outputs_of(std::make_shared<const Node>(operation, std::move(inputs), std::move(attributes)));
}

Value apply(const Operation& operation, Values inputs, Attributes attributes) {
  return apply_all(operation, std::move(inputs), std::move(attributes)).front();
}

void label_new_nodes(const Values& values, const std::string& label) {
  if (label.empty()) return;
  std::vector<const Node*> pending;
  for (const Value& value : values) pending.push_back(value.node.get());
  while (!pending.empty()) {
    const Node* node = pending.back();
    pending.pop_back();
    if (node == nullptr || !node->label_.empty()) continue;
    node->label_ = label;
    for (const Value& input : node->inputs()) pending.push_back(input.node.get());
  }
}

std::vector<NodePtr> sorted_nodes(const Values& values) {
  std::vector<NodePtr> sorted;
  std::pmr::monotonic_buffer_resource memory;
  std::pmr::unordered_set<const Node*> seen(&memory);
  std::vector<std::pair<NodePtr, size_t>> path;
  const auto enter = [&](const NodePtr& node) {
    if (seen.insert(node.get()).second) path.emplace_back(node, 0);
  };
  for (const Value& value : values) {
    enter(value.node);
    while (!path.empty()) {
      auto& [node, next] = path.back();
      if (next < node->inputs().size()) {
        enter(node->input(next++).node);
      } else {
        sorted.push_back(std::move(node));
        path.pop_back();
      }
    }
  }
  return sorted;
}

Call::Call(const Node& called, Sizes known) : node(&called), sizes(std::move(known)) {
  Types given;
  for (const Value& input : node->inputs()) {
    in.push_back(evaluate(input.shape(), sizes));
    given.push_back({input.dtype(), to_shape(in.back())});
  }
  // Inference on numbers makes the checks that it had to leave open on symbols.
  const Types inferred = node->operation().infer(node->attributes(), given);
  for (size_t i = 0; i < inferred.size(); ++i) {
    out.push_back(evaluate(node->types()[i].shape, sizes));
    element_count(out.back());
    if (const Extents found = evaluate(inferred[i].shape, sizes); found != out.back()) {
      fail("the result has the shape {}, but {} is expected", to_string(found), to_string(out.back()));
    }
  }
}

}  // namespace cntk
