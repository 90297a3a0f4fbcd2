#pragma once

#include <unordered_map>
#include <utility>

#include "graph/attributes.h"

namespace cntk {

struct Operation;
class Node;
using NodePtr = std::shared_ptr<const Node>;

struct Type {
  DType dtype = DType::f32;
  Shape shape;

  bool operator==(const Type&) const = default;
};
using Types = std::vector<Type>;

/// One output of a node. It keeps alive everything that it is computed from.
struct Value {
  NodePtr node;
  int index = 0;

  const Type& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return static_cast<int>(shape().size()); }
  /// A negative axis counts from the end. Fails if there is no such axis.
  const Dim& dim(int axis) const;

  /// Whether the node that makes this value is an `operation`.
  bool is(const Operation& operation) const;
  /// An input, and the attributes, of the node that makes this value.
  const Value& operand(size_t position) const;
  const Attributes& attributes() const;

  explicit operator bool() const { return node != nullptr; }
  bool operator==(const Value&) const = default;
};
using Values = std::vector<Value>;

struct ValueHash {
  size_t operator()(const Value& value) const { return std::hash<NodePtr>{}(value.node) + value.index; }
};
template <class T>
using ValueMap = std::unordered_map<Value, T, ValueHash>;

/// An operation applied to values. A node never changes, so a graph is acyclic and well typed by construction.
///
/// Any node may carry the attribute "storage": the half-precision type in which its float32 results are kept.
class Node {
 public:
  /// Infers the output types, and fails if the operation does not accept these inputs.
  Node(const Operation& operation, Values inputs, Attributes attributes);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  const Operation& operation() const { return *operation_; }
  bool is(const Operation& operation) const;
  const Values& inputs() const { return inputs_; }
  const Value& input(size_t position) const { return inputs_.at(position); }
  const Attributes& attributes() const { return attributes_; }
  const Types& types() const { return types_; }

  /// What the user's model calls this node, for messages and profiles.
  const std::string& label() const { return label_; }

 private:
  friend void label_new_nodes(const Values& values, const std::string& label);

  const Operation* operation_;
  mutable Values inputs_;  // mutable only for the destructor
  Attributes attributes_;
  Types types_;
  mutable std::string label_;
};

Values outputs_of(const NodePtr& node);
Values apply_all(const Operation& operation, Values inputs, Attributes attributes = {});
/// For operations with one output.
Value apply(const Operation& operation, Values inputs, Attributes attributes = {});

/// Labels every node behind `values` that has no label yet. For use before a graph is shared between threads.
void label_new_nodes(const Values& values, const std::string& label);

/// A function from inputs to outputs. Its nodes are whatever the outputs are computed from.
struct Graph {
  Values inputs;
  Values outputs;
};

/// Every node behind `values`, each after its inputs.
std::vector<NodePtr> sorted_nodes(const Values& values);

std::string to_string(const Type& type);
/// A line for each node.
std::string to_string(const Graph& graph);

}  // namespace cntk
