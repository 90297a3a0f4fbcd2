#include "formats/onnx/symbolic_elements.h"

#include <algorithm>

#include "ops/elementwise.h"
#include "ops/leaves.h"
#include "ops/movement.h"

namespace cntk::onnx {
namespace {

bool is_small(const Value& value) {
  constexpr int64_t kMostElements = 64;
  const bool is_integral = value.dtype() == DType::i64 || value.dtype() == DType::i32;
  return is_integral && value.rank() <= 1 && is_static(value.shape()) &&
         product(value.shape()).constant() <= kMostElements;
}

std::optional<Dim> combine(Fn fn, const Dim& a, const Dim& b) {
  switch (fn) {
    case Fn::add:
      return a + b;
    case Fn::sub:
      return a - b;
    case Fn::mul:
      return a * b;
    case Fn::min:
      return min(a, b);
    case Fn::max:
      return max(a, b);
    case Fn::div:
      // ONNX rounds towards zero, which for sizes is downwards.
      if (b.is_constant() && b.constant() <= 0) return std::nullopt;
      return a.is_constant() && b.is_constant() ? a.constant() / b.constant() : floor_div(a, b);
    default:
      return std::nullopt;
  }
}

std::optional<Shape> elements_of(const Value& value, const std::vector<Shape>& operands) {
  const Node& node = *value.node;
  if (const Tensor* tensor = constant_of(value)) return to_shape(tensor->to_ints());
  if (node.is(op::size_of)) return node.attributes().shape("size");
  if (node.is(op::reshape) || node.is(op::check_index)) return operands[0];
  const std::optional<Fn> fn = function_of(node);
  Shape joined;
  for (const Shape& operand : operands) joined = joined + operand;
  if (node.is(op::concat)) return joined;

  Shape result;
  for (int64_t i = 0; i < product(value.shape()).constant(); ++i) {
    const auto at = [&](size_t operand) { return operands[operand].at(operands[operand].size() == 1 ? 0 : i); };
    std::optional<Dim> element;
    if (is_copy(node)) element = at(0);
    if (fn && operands.size() == 2) element = combine(*fn, at(0), at(1));
    if (node.is(op::slice))
      element = operands[0].at(node.attributes().shape("range")[0].constant() + i * node.attributes().integer("step"));
    if (node.is(op::gather) && at(1).is_constant()) {
      const int64_t size = std::ssize(operands[0]);
      const int64_t index = at(1).constant();
      if (index >= -size && index < size) element = operands[0][(index + size) % size];
    }
    if (!element) return std::nullopt;
    result.push_back(*element);
  }
  return result;
}

}  // namespace

std::optional<Shape> symbolic_elements(const Value& value) {
  if (!is_small(value)) return std::nullopt;
  ValueMap<Shape> known;
  for (const NodePtr& node : sorted_nodes({value})) {
    const Value result{node, 0};
    if (!is_small(result) || node->is(op::input) || node->types().size() != 1) return std::nullopt;
    std::vector<Shape> operands;
    for (const Value& operand : node->inputs()) operands.push_back(known.at(operand));
    const std::optional<Shape> elements = elements_of(result, operands);
    if (!elements) return std::nullopt;
    known[result] = *elements;
  }
  return known.at(value);
}

}  // namespace cntk::onnx
