// Rules that hold for any operation.

#include <algorithm>

#include "ops/conv_pool.h"
#include "ops/elementwise.h"
#include "ops/evaluate.h"
#include "ops/kv_cache.h"
#include "ops/matmul.h"
#include "ops/sequences.h"
#include "ops/shape_ops.h"
#include "passes/rules.h"

namespace cntk::rules {
namespace {

Values evaluate_to_constants(const Values& values) {
  Values constants;
  for (Tensor& tensor : evaluate(Graph{{}, values}, {}, {})) constants.push_back(constant(std::move(tensor)));
  return constants;
}

bool mentions_symbols(const Attributes& attributes) {
  return std::ranges::any_of(attributes.entries(), [](const Attributes::Entry& entry) {
    const Shape* shape = std::get_if<Shape>(&entry.second);
    return shape != nullptr && !is_static(*shape);
  });
}

size_t hash_of(const Node& node) {
  size_t hash = std::hash<std::string_view>{}(node.operation().name);
  for (const Value& input : node.inputs()) hash = hash * 31 + ValueHash{}(input);
  if (node.is(op::constant)) {
    constexpr size_t kBytesHashed = 256;
    const Tensor& tensor = node.attributes().tensor("value");
    hash +=
        tensor.size() + std::hash<std::string_view>{}({tensor.data<char>(), std::min(tensor.bytes(), kBytesHashed)});
  }
  return hash;
}

}  // namespace

Value folded(const Value& value) { return value.is(op::constant) ? value : evaluate_to_constants({value})[0]; }

Values fold_constants(const NodePtr& node, const Uses& /*uses*/) {
  if (node->is(op::constant) || node->is(op::input) || mentions_symbols(node->attributes())) return {};
  // Other nodes need the size that it measures.
  if (node->operation().measure != nullptr) return {};
  // A broadcast is cheaper to redo than to store.
  constexpr int64_t kAlwaysFolded = 1 << 16;
  int64_t budget = kAlwaysFolded;
  for (const Value& input : node->inputs()) {
    if (!input.is(op::constant)) return {};
    budget += 4 * constant_of(input)->size();
  }
  for (const Type& type : node->types()) {
    if (!is_static(type.shape) || product(type.shape).constant() > budget) return {};
  }
  return evaluate_to_constants(outputs_of(node));
}

Values drop_identity(const NodePtr& node, const Uses& /*uses*/) {
  const auto unchanged = [&](size_t i) { return node->input(i).type() == node->types()[0]; };
  if (node->is(op::reshape) && (unchanged(0) || node->input(0).is(op::reshape))) {
    return {reshape(node->input(0), node->types()[0].shape)};
  }
  if (is_copy(*node) && unchanged(0)) return {node->input(0)};
  const std::optional<Fn> fn = function_of(*node);
  if (fn != Fn::add && fn != Fn::sub && fn != Fn::mul && fn != Fn::div) return {};
  const double neutral = fn == Fn::add || fn == Fn::sub ? 0 : 1;
  if (unchanged(0) && uniform_number(node->input(1)) == neutral) return {node->input(0)};
  if ((fn == Fn::add || fn == Fn::mul) && unchanged(1) && uniform_number(node->input(0)) == neutral)
    return {node->input(1)};
  return {};
}

Values lower_composite(const NodePtr& node, const Uses& /*uses*/) {
  const bool is_composite =
      node->is(op::conv) || node->is(op::pool) || node->is(op::shift) || node->is(op::tensor_scatter);
  return is_composite ? node->operation().decompose(*node) : Values{};
}

// Rotary positions are such a product of frequencies and positions, which half precision would spoil.
Values spell_out_outer_products(const NodePtr& node, const Uses& /*uses*/) {
  if (!node->is(op::matmul) || node->input(0).dim(-1) != 1 || node->input(1).dim(-2) != 1) return {};
  const Value right = node->input(1).rank() == 2 ? squeeze(node->input(1), 0) : node->input(1);
  return {node->input(0) * right};
}

Rule share_subexpressions() {
  return [seen = std::unordered_multimap<size_t, NodePtr>{}](const NodePtr& node, const Uses&) mutable -> Values {
    if (node->is(op::input)) return {};
    const size_t hash = hash_of(*node);
    for (auto [candidate, end] = seen.equal_range(hash); candidate != end; ++candidate) {
      const Node& other = *candidate->second;
      if (other.is(node->operation()) && other.inputs() == node->inputs() && other.attributes() == node->attributes()) {
        return outputs_of(candidate->second);
      }
    }
    seen.emplace(hash, node);
    return {};
  };
}

}  // namespace cntk::rules
