#pragma once

// What the gradient rules share.

#include <span>

#include "graph/graph.h"

namespace cntk::autodiff {

/// A node, with the gradients of its results.
struct Backward {
  const Value& input(size_t position) const { return node->input(position); }
  const Attributes& attributes() const { return node->attributes(); }
  Value result(int index = 0) const { return {node, index}; }
  /// Zeros where nothing depends on the result.
  Value gradient(int index = 0) const;

  NodePtr node;
  Values gradients;          ///< empty values where nothing depends on the result
  std::vector<bool> wanted;  ///< for each input; a gradient that is not wanted is dropped at no cost
};

struct GradientRule {
  const Operation* operation;
  /// The gradients of the inputs. Those that are empty or left out are zero.
  Values (*apply)(const Backward& backward);
};

std::span<const GradientRule> elementwise_rules();
std::span<const GradientRule> movement_rules();
std::span<const GradientRule> reduction_rules();
std::span<const GradientRule> layer_rules();
std::span<const GradientRule> metric_rules();
std::span<const GradientRule> custom_rules();

/// The results of a Custom node, from one that leaves its state for the gradient.
Values leave_state(const Node& node);

/// Makes a Scan emit all that its gradient may need. What stays unread is for prune_scans() to drop.
Values emit_intermediates(const Node& node);
/// For a node that emit_intermediates() has made.
Values scan_gradients(const Backward& backward);

Values attention_gradients(const Backward& backward);

/// An Elementwise node as single functions and copies; nothing if it is one.
Values unfuse(const Node& node);

/// The gradient of each of `variables`, or an empty value, given those of `results`, of which any may be empty.
Values backpropagate(const Values& results, const Values& gradients, const Values& variables);

/// The gradient of the operand of some Slices, from those of their results.
struct SliceGradient {
  const Node* slice;
  Value gradient;
};
Value join_slices(std::vector<SliceGradient> parts);

Value zeros_like(const Type& type);
/// Undoes a broadcast.
Value sum_to(const Value& x, const Shape& shape);
/// Adds each row of the matrix x into the row that `targets` names, of `count`. A target out of range drops its row.
Value add_into_rows(const Value& x, const Value& targets, const Dim& count);

}  // namespace cntk::autodiff
