#include <array>
#include <numbers>

#include "autodiff/markers.h"
#include "autodiff/rules.h"
#include "base/error.h"
#include "graph/operation.h"
#include "ops/elementwise.h"
#include "ops/shape_ops.h"
#include "ops/training.h"

namespace cntk::autodiff {
namespace {

Value where(const Value& condition, const Value& x) { return call(Fn::select, {condition, x, number(x, 0)}); }
Value unless(const Value& condition, const Value& x) { return call(Fn::select, {condition, number(x, 0), x}); }
Value is_positive(const Value& x) { return call(Fn::greater, {x, number(x, 0)}); }
Value root(const Value& x) { return call(Fn::sqrt, {x}); }

Value gelu_slope(const Value& a) {
  constexpr double kRootOfHalf = std::numbers::sqrt2 / 2;
  return (call(Fn::erf, {a * kRootOfHalf}) + 1) * 0.5 +
         a * call(Fn::exp, {a * a * -0.5}) * (kRootOfHalf * std::numbers::inv_sqrtpi);
}

Value gelu_tanh_slope(const Value& a) {
  constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kCubic = 0.044715;
  const Value t = call(Fn::tanh, {a * (a * a * kCubic + 1) * kScale});
  return (t + 1 + a * (1 - t * t) * (a * a * (3 * kCubic) + 1) * kScale) * 0.5;
}

/// For y = fn(a). Where it can, it reads y, which the next layer has to keep anyway.
Value unary_gradient(Fn fn, const Value& a, const Value& y, const Value& g) {
  // clang-format off
  switch (fn) {
    case Fn::sign: case Fn::floor: case Fn::ceil: case Fn::round: case Fn::binade: return {};
    case Fn::neg:     return -g;
    case Fn::abs:     return g * call(Fn::sign, {a});
    case Fn::relu:    return where(y, g);
    case Fn::exp:     return g * y;
    case Fn::log:     return g / a;
    case Fn::sqrt:    return g * 0.5 / y;
    case Fn::erf:     return g * call(Fn::exp, {-(a * a)}) * (2 * std::numbers::inv_sqrtpi);
    case Fn::sigmoid: return g * y * (1 - y);
    case Fn::tanh:    return g * (1 - y * y);
    case Fn::elu:     return call(Fn::select, {is_positive(y), g, g * (y + 1)});
    case Fn::sin:     return g * call(Fn::cos, {a});
    case Fn::cos:     return -g * call(Fn::sin, {a});
    case Fn::tan:     return g * (y * y + 1);
    case Fn::asin:    return g / root(1 - a * a);
    case Fn::acos:    return -g / root(1 - a * a);
    case Fn::atan:    return g / (a * a + 1);
    case Fn::sinh:    return g * call(Fn::cosh, {a});
    case Fn::cosh:    return g * call(Fn::sinh, {a});
    case Fn::asinh:   return g / root(a * a + 1);
    case Fn::acosh:   return g / root(a * a + -1);
    case Fn::atanh:   return g / (1 - a * a);
    case Fn::gelu:       return g * gelu_slope(a);
    case Fn::gelu_tanh:  return g * gelu_tanh_slope(a);
    case Fn::silu:       return g * (y + call(Fn::sigmoid, {a}) * (1 - y));
    case Fn::hard_swish: return where(is_positive(a + 3), call(Fn::select, {is_positive(3 - a), g * (a * (1.0 / 3) + 0.5), g}));
    case Fn::relu6:      return where(y * (6 - y), g);
    case Fn::guarded_log:        return unless(call(Fn::less, {a, number(a, 1e-37F)}), g / a);
    case Fn::guarded_sqrt:       return g * 0.5 * call(Fn::guarded_reciprocal, {y});
    case Fn::guarded_reciprocal: return -g * y * y;
    default: refuse("the function {} has no gradient", info_of(fn).name);
  }
  // clang-format on
}

Values binary_gradients(Fn fn, const Value& a, const Value& b, const Value& y, const Value& g) {
  switch (fn) {
    case Fn::add:
      return {g, g};
    case Fn::sub:
      return {g, -g};
    case Fn::mul:
      return {g * b, g * a};
    case Fn::div:
      return {g / b, -(g / b) * y};
    case Fn::min:
    case Fn::max: {
      const Value takes_first = call(fn == Fn::min ? Fn::less : Fn::greater, {a, b});
      return {where(takes_first, g), unless(takes_first, g)};
    }
    case Fn::pow:
    case Fn::guarded_pow:
      return {g * b * call(fn, {a, b + -1}), where(is_positive(a), g * y * call(Fn::log, {a}))};
    case Fn::log_add_exp:
      return {g * call(Fn::sigmoid, {a - b}), g * call(Fn::sigmoid, {b - a})};
    case Fn::fmod:
      return {g, g * (y - a) / b};
    case Fn::bit_and:
    case Fn::bit_or:
    case Fn::bit_xor:
    case Fn::shift_left:
    case Fn::shift_right:
    case Fn::equal:
    case Fn::not_equal:
    case Fn::less:
    case Fn::less_equal:
    case Fn::greater:
    case Fn::greater_equal:
      return {};
    default:
      refuse("the function {} has no gradient", info_of(fn).name);
  }
}

Values function_gradients(Fn fn, const Values& x, const Value& y, const Value& g) {
  if (fn == Fn::select) return {{}, where(x[0], g), unless(x[0], g)};
  if (fn == Fn::clip) {
    const Value below = call(Fn::less, {x[0], x[1]});
    const Value above = call(Fn::greater, {x[0], x[2]});
    return {unless(above, unless(below, g)), where(below, g), where(above, unless(below, g))};
  }
  return x.size() == 1 ? Values{unary_gradient(fn, x[0], y, g)} : binary_gradients(fn, x[0], x[1], y, g);
}

Values elementwise(const Backward& b) {
  const std::optional<Fn> fn = function_of(*b.node);
  Values gradients = fn ? function_gradients(*fn, b.node->inputs(), b.result(), b.gradient()) : Values{b.gradient()};
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (gradients[i] && b.wanted[i]) gradients[i] = cast(sum_to(gradients[i], b.input(i).shape()), b.input(i).dtype());
  }
  return gradients;
}

Values rescaling(const Backward& b) {
  const Values sums = column_sums(b.gradient(), b.input(0), b.input(1));
  return {b.gradient() * b.input(2), -(sums[0] * b.input(2)), sums[1], sums[0]};
}

constexpr std::array kRules{GradientRule{&op::elementwise, elementwise}, GradientRule{&op::rescale, rescaling}};

}  // namespace

Values unfuse(const Node& node) {
  if (function_of(node) || is_copy(node)) return {};
  const Expression& code = node.attributes().expression("code");
  const Shape& shape = node.types()[0].shape;
  Values steps;
  for (const auto& [fn, type, args, fixed_number] : code.code) {
    if (fn == Fn::input) {
      const int64_t column = first_column(node, args[0]);
      steps.push_back(
          cast(column < 0 ? node.input(args[0]) : slice(node.input(args[0]), -1, column, shape.back()), type));
    } else if (fn == Fn::constant) {
      steps.push_back(scalar(type, fixed_number));
    } else {
      Values operands;
      for (int i = 0; i < info_of(fn).operands; ++i) operands.push_back(steps[args[i]]);
      steps.push_back(fn == Fn::cast ? cast(operands[0], type) : call(fn, operands));
    }
  }
  Values results;
  for (const int result : code.results) results.push_back(expand(steps[result], shape));
  return results;
}

Value zeros_like(const Type& type) { return expand(scalar(type.dtype, 0), type.shape); }

std::span<const GradientRule> elementwise_rules() { return kRules; }

}  // namespace cntk::autodiff
