// Exporters spell an activation in many orders and groupings. Each is x times a gate of x, though, so these rules
// multiply the spelling out, and compare its coefficients.

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "passes/patterns.h"
#include "passes/rules.h"

namespace cntk::rules {
namespace {

/// The coefficient of each product of a power of x and a power of the gate.
using Polynomial = std::map<std::pair<int, int>, double>;

Polynomial operator*(const Polynomial& a, const Polynomial& b) {
  Polynomial product;
  for (const auto& [i, first] : a) {
    for (const auto& [j, second] : b) product[{i.first + j.first, i.second + j.second}] += first * second;
  }
  return product;
}

bool is_near(const Polynomial& found, const Polynomial& wanted, DType dtype) {
  // Constants are often written with six or seven digits.
  const double tolerance = dtype == DType::f64 ? 1e-14 : 2e-6;
  return std::ranges::equal(found, wanted, [&](const auto& a, const auto& b) {
    return a.first == b.first && std::abs(a.second - b.second) <= tolerance * std::abs(b.second);
  });
}

/// Multiplies out the arithmetic above x, which may read one other value: the gate.
class Expansion {
 public:
  explicit Expansion(Value x) : x_(std::move(x)) {}

  std::optional<Polynomial> of(const Value& value) {
    if (value == x_) return Polynomial{{{1, 0}, 1}};
    if (const std::optional<double> number = uniform_number(value)) return Polynomial{{{0, 0}, *number}};
    const std::optional<Fn> fn = function_of(*value.node);
    if (!fn || --steps_left_ < 0) return std::nullopt;
    if (fn != Fn::add && fn != Fn::mul && fn != Fn::div) {
      if (gate && gate != value) return std::nullopt;
      gate = value;
      return Polynomial{{{0, 1}, 1}};
    }
    std::optional<Polynomial> a = of(value.operand(0));
    const std::optional<Polynomial> b = a ? of(value.operand(1)) : std::nullopt;
    if (!a || !b) return std::nullopt;
    if (fn == Fn::mul) return *a * *b;
    if (fn == Fn::div) {
      const std::optional<double> divisor = uniform_number(value.operand(1));
      return divisor ? std::optional(*a * Polynomial{{{0, 0}, 1 / *divisor}}) : std::nullopt;
    }
    for (const auto& [powers, coefficient] : *b) (*a)[powers] += coefficient;
    return a;
  }

  Value gate;

 private:
  Value x_;
  int steps_left_ = 10;
};

struct Spelling {
  Fn activation;
  Fn gate;
  Polynomial whole;
  Polynomial gate_operand;
};

const std::vector<Spelling>& spellings() {
  constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  static const std::vector<Spelling> all{
      {Fn::gelu, Fn::erf, {{{1, 0}, 0.5}, {{1, 1}, 0.5}}, {{{1, 0}, 1 / std::numbers::sqrt2}}},
      {Fn::gelu_tanh, Fn::tanh, {{{1, 0}, 0.5}, {{1, 1}, 0.5}}, {{{1, 0}, kSlope}, {{3, 0}, kSlope * 0.044715}}},
      {Fn::silu, Fn::sigmoid, {{{1, 1}, 1}}, {{{1, 0}, 1}}},
      {Fn::hard_swish, Fn::clip, {{{1, 1}, 1}}, {{{0, 0}, 0.5}, {{1, 0}, 1.0 / 6}}},
      {Fn::hard_swish, Fn::relu6, {{{1, 1}, 1.0 / 6}}, {{{0, 0}, 3}, {{1, 0}, 1}}}};
  return all;
}

bool clips_from_zero_to(const Value& value, double high) {
  return is_call(value, Fn::clip) && value.operand(0).type() == value.type() && uniform_number(value.operand(1)) == 0 &&
         uniform_number(value.operand(2)) == high;
}

std::optional<Fn> activation_between(const Value& x, const Value& result) {
  Expansion outer(x);
  const std::optional<Polynomial> whole = x.type() == result.type() ? outer.of(result) : std::nullopt;
  if (!whole || !outer.gate || (is_call(outer.gate, Fn::clip) && !clips_from_zero_to(outer.gate, 1)))
    return std::nullopt;
  const std::optional<Polynomial> operand = Expansion(x).of(outer.gate.operand(0));
  for (const Spelling& spelling : spellings()) {
    if (operand && is_call(outer.gate, spelling.gate) && is_near(*whole, spelling.whole, x.dtype()) &&
        is_near(*operand, spelling.gate_operand, x.dtype())) {
      return spelling.activation;
    }
  }
  return std::nullopt;
}

}  // namespace

Values spell_out_powers(const NodePtr& node, const Uses& /*uses*/) {
  if (function_of(*node) != Fn::pow || node->input(0).type() != node->types()[0] || !is_real(node->types()[0].dtype))
    return {};
  const Value& x = node->input(0);
  const std::optional<double> power = uniform_number(node->input(1));
  return power == 2 ? Values{x * x} : power == 3 ? Values{x * x * x} : Values{};
}

/// tanh(softplus(x)) is a ratio of polynomials in exp(x).
Values simplify_mish(const NodePtr& node, const Uses& uses) {
  if (function_of(*node) != Fn::tanh || !uses.read_once(node->input(0))) return {};
  const auto softplus = with_number(node->input(0), Fn::log_add_exp);
  if (!softplus || softplus->second != 0) return {};
  // From here on it is 1, even in float64.
  constexpr double kSaturated = 20;
  const Value& x = softplus->first;
  const Value power = call(Fn::exp, {call(Fn::min, {x, number(x, kSaturated)})});
  const Value numerator = power * (power + 2);
  return {numerator / (numerator + 2)};
}

Values recognize_clips(const NodePtr& node, const Uses& /*uses*/) {
  const Value result{node, 0};
  if (!is_real(result.dtype())) return {};
  if (clips_from_zero_to(result, 6)) return {call(Fn::relu6, {result.operand(0)})};
  for (const auto& [outer, inner] : {std::pair(Fn::min, Fn::max), std::pair(Fn::max, Fn::min)}) {
    const auto second = with_number(result, outer);
    const auto first = second ? with_number(second->first, inner) : std::nullopt;
    if (!first || !second) continue;
    const double low = outer == Fn::min ? first->second : second->second;
    const double high = outer == Fn::min ? second->second : first->second;
    if (low == 0 && high == 6) return {call(Fn::relu6, {first->first})};
    if (low <= high) return {call(Fn::clip, {first->first, number(result, low), number(result, high)})};
  }
  return {};
}

Values recognize_activations(const NodePtr& node, const Uses& /*uses*/) {
  const Value result{node, 0};
  if (!is_real(result.dtype()) || (!is_call(result, Fn::mul) && !is_call(result, Fn::div))) return {};
  // x is one of the factors.
  constexpr size_t kMostFactors = 8;
  Values factors = node->inputs();
  for (size_t i = 0; i < std::min(factors.size(), kMostFactors); ++i) {
    const Value x = factors[i];
    if (const std::optional<Fn> fn = activation_between(x, result)) return {call(*fn, {x})};
    if (is_call(x, Fn::mul) || is_call(x, Fn::div)) factors.insert(factors.end(), {x.operand(0), x.operand(1)});
  }
  return {};
}

}  // namespace cntk::rules
