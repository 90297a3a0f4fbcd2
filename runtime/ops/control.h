#pragma once

#include <functional>

#include "graph/operation.h"

// Each of these measures the sizes of its results that are known only when its body has run. A body may have outputs
// before its results, which keep its own measurements.
namespace cntk {

namespace op {
/// Takes a boolean scalar, and then the inputs of "body" and "otherwise", of which it runs one.
extern const Operation branch;
/// Takes the most steps to run, a boolean scalar that says whether to begin, and then the inputs of "body". The first
/// "carried" of those are replaced after each step. The body gives whether to go on, the carried values, and then
/// values that are stacked along a new first axis.
extern const Operation loop;
}  // namespace op

bool is_control(const Node& node);
/// How many of a control node's inputs the host reads, before those of its body.
size_t steering_inputs(const Node& node);
/// The position of the node's first result among the outputs of a body. That of a loop follows whether to go on.
size_t first_result(const Node& node, const Graph& body);

/// The last `results` outputs of either body. `name` is for the sizes in which they differ.
Values branch(const Value& condition, const Values& operands, const Graph& body, const Graph& otherwise, size_t results,
              const std::string& name);

/// The symbol for a carried size that changes from step to step. A body's inputs have these.
Dim varying_size(const std::string& name, size_t carried, size_t axis);

/// The last carried values, and then `stacked` stacks.
Values loop(const Value& most_steps, const Value& begins, const Values& operands, const Graph& body, size_t carried,
            size_t stacked, const std::string& name);

/// Gives the node's own symbols in `shape` the sizes that were found, and fails if any other size differs.
void take_sizes(const Node& node, std::span<const Dim> shape, const Extents& found, Sizes& sizes);

/// Sets the sizes of a loop's stack, of `steps` values of this shape.
void take_stack_sizes(const Node& node, size_t output, int64_t steps, const Extents& found, Sizes& sizes);

/// Applies a pass to the bodies of each control node, innermost first.
void for_each_control_body(Graph& graph, const std::function<void(Graph&)>& pass);

}  // namespace cntk
