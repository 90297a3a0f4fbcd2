#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "builder/shape_inference.h"
#include "functions/networks.h"
#include "functions/shape_inference.h"

namespace cntk::functions {
namespace {

Ints column_major(const Ints& shape) { return {shape.rbegin(), shape.rend()}; }

Attributes input_attributes(const VariableType& type) {
  const DynamicAxes axes = type.axes.value_or(DynamicAxes{});
  Attributes attributes{{"shape", column_major(type.shape.value_or(Ints{}))},
                        {"dtype", type.dtype.value_or(DType::f32)},
                        {"sparse", type.sparse},
                        {"batch", axes.count() > 0}};
  if (!axes.sequence.empty()) attributes.set("axis", axes.sequence);
  return attributes;
}

bool is_unsettled(const VariablePtr& leaf) { return leaf->has_value() && has_size(leaf->type, kInferred); }

}  // namespace

Flattened::Flattened(const VariableList& roots, Use use) {
  // Another function's use may have settled what this one was waiting for.
  const auto is_unknown = [](const VariablePtr& root) { return !root->type.shape || has_size(root->type, kInferred); };
  if (std::ranges::any_of(roots, is_unknown) || std::ranges::any_of(leaves_behind(roots), is_unsettled))
    infer_types(functions_behind(roots), true);

  for (const VariablePtr& root : roots) network.roots.push_back(add(root, false));
  // Breadth first, so that depth costs no stack.
  for (size_t next = 0; next < network.nodes.size(); ++next) fill(next, use);
  for (const VariablePtr& variable : variables) {
    if (variable->kind == Variable::Kind::placeholder && use != Use::file)
      fail("the placeholder {} has not been replaced", variable->shown());
  }
  std::unordered_set<std::string> uids;
  for (NetworkNode& node : network.nodes) {
    while (!uids.insert(node.uid).second) node.uid.insert(0, "_");
  }
}

int Flattened::add(VariablePtr variable, bool in_block) {
  while (const FunctionPtr block = variable->block.lock()) {
    variable = variable->actual();
    in_block = std::ranges::any_of(block->results, [&](const Variable& result) {
      return node_of(result) >= 0 && network.nodes[node_of(result)].in_block;
    });
  }
  const auto [entry, is_new] = nodes_.emplace(variable.get(), static_cast<int>(variables.size()));
  if (!is_new) return entry->second;
  variables.push_back(variable);
  network.nodes.push_back(
      {.uid = variable->uid, .name = variable->name, .in_block = in_block && variable->owner != nullptr});
  return entry->second;
}

void Flattened::fill(size_t index, Use use) {
  const Variable& variable = *variables[index];
  NetworkNode node = network.nodes[index];
  if (variable.kind == Variable::Kind::placeholder) {
    // What reads the file may take it for an input, as it does CNTK's placeholders.
    const VariableType& known = variable.type;
    node.operation = "Input";
    node.attributes = input_attributes({known.shape.value_or(Ints{kFree}), known.dtype,
                                        known.axes.value_or(DynamicAxes{true, std::string(kDefaultSequenceAxis)})});
    node.attributes.set("placeholder", true);
  } else if (variable.kind == Variable::Kind::input) {
    node.operation = "Input";
    node.attributes = input_attributes(variable.type);
    if (use == Use::file && variable.type.needs_gradient) node.attributes.set("needs_gradient", true);
    if (!variable.named_sizes.empty()) node.attributes.set("named_sizes", variable.named_sizes);
  } else if (variable.has_value()) {
    const bool learns = variable.kind == Variable::Kind::parameter;
    node.operation = "Parameter";
    node.attributes = {{"dtype", variable.type.dtype.value_or(DType::f32)},
                       {"learnable", learns},
                       {"rate", learns ? variable.rate : 0.0}};
    if (use != Use::linking) node.attributes.set("value", variable.value());
  } else {
    const Function& function = *variable.owner;
    node.operation = function.body ? "NoOp" : function.operation;
    node.attributes = function.attributes.with("output", static_cast<int64_t>(variable.position));
    const bool judges = is_criterion(function.attributes.text_or("block", function.operation));
    if (!function.body || judges) {
      for (const VariablePtr& operand : function.operands) node.inputs.push_back(add(operand, node.in_block));
    }
    if (judges) node.judged = node.inputs;
    if (function.body) node.inputs = {add(function.body->outputs()[variable.position], true)};
    if (is_delay(node) && variable.type.shape) node.shape_hint = column_major(*variable.type.shape);
    if (node.attributes.has("rngSeed") || node.operation.ends_with("Dropout"))
      revisions_.emplace_back(&function, function.revision);
  }
  network.nodes[index] = std::move(node);
}

bool Flattened::is_current() const {
  return std::ranges::all_of(revisions_, [](const auto& seen) { return seen.first->revision == seen.second; });
}

}  // namespace cntk::functions
