#include "passes/patterns.h"

#include <algorithm>
#include <cmath>

#include "ops/shape_ops.h"
#include "passes/rules.h"

namespace cntk::rules {

std::optional<std::pair<Value, double>> with_number(const Value& value, Fn commutative) {
  if (!is_call(value, commutative)) return std::nullopt;
  for (const size_t side : {0, 1}) {
    const std::optional<double> number = uniform_number(value.operand(1 - side));
    if (number && value.operand(side).type() == value.type()) return std::pair(value.operand(side), *number);
  }
  return std::nullopt;
}

Scaled unscaled(const Value& value) {
  Scaled result{value};
  for (;;) {
    const Value x = result.operand;
    if (const auto product = with_number(x, Fn::mul)) {
      result = {product->first, result.factor * product->second};
      continue;
    }
    const std::optional<double> divisor = is_call(x, Fn::div) ? uniform_number(x.operand(1)) : std::nullopt;
    if (!divisor || x.operand(0).type() != x.type()) return result;
    result = {x.operand(0), result.factor / *divisor};
  }
}

bool is_safe_factor(Fn fn, const Value& numbers) {
  constexpr double kLargest = 0x1p32;
  return std::ranges::all_of(constant_of(numbers)->to_doubles(),
                             [&](double number) { return std::abs(fn == Fn::div ? 1 / number : number) <= kLargest; });
}

std::optional<ChannelStep> match_channel_step(const Node& node) {
  const std::optional<Fn> fn = function_of(node);
  if (fn != Fn::add && fn != Fn::sub && fn != Fn::mul && fn != Fn::div) return std::nullopt;
  const bool swapped = node.input(0).is(op::constant) && (fn == Fn::add || fn == Fn::mul);
  const Value& operand = node.input(swapped ? 1 : 0);
  const Value& numbers = node.input(swapped ? 0 : 1);
  if (!numbers.is(op::constant) || operand.type() != node.types()[0] || operand.rank() == 0 ||
      !operand.dim(-1).is_constant() || (numbers.rank() > 0 && product(numbers.shape()) != numbers.dim(-1))) {
    return std::nullopt;
  }
  if ((fn == Fn::mul || fn == Fn::div) && !is_safe_factor(*fn, numbers)) return std::nullopt;
  return ChannelStep{*fn, operand, folded(expand(flatten_from(numbers, 0), {operand.dim(-1)}))};
}

}  // namespace cntk::rules
