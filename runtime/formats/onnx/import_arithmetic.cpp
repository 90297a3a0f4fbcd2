// Elementwise functions and reductions.
#include <algorithm>
#include <array>
#include <numeric>

#include <cmath>
#include "base/error.h"
#include "formats/onnx/import.h"
#include "formats/onnx/tensors.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/leaves.h"
#include "ops/movement.h"
#include "ops/reductions.h"

namespace cntk::onnx {
namespace {

/// Before opset 7, the second operand may be lined up with any axis of the first.
Values operands_of(const Site& site) {
  Values operands = site.inputs;
  if (site.integer("broadcast", 0) != 0 && site.has("axis")) {
    const int trailing = site[0].rank() - normalized_axis(site.integer("axis", 0), site[0].rank()) - site[1].rank();
    operands[1] = reshape(site[1], site[1].shape() + Shape(std::max(trailing, 0), 1));
  }
  return operands;
}

template <Fn F>
Values function(const Site& site) {
  return {call(F, operands_of(site))};
}

template <Fn F>
Values comparison(const Site& site) {
  return {cast(call(F, operands_of(site)), DType::boolean)};
}

template <Fn F>
Values fold(const Site& site) {
  Value result = site[0];
  for (size_t i = 1; i < site.inputs.size(); ++i) result = call(F, {result, site[i]});
  return {result};
}

Value where_negative(const Value& x, const Value& negative) {
  return call(Fn::select, {call(Fn::less, {x, number(x, 0)}), negative, x});
}

Values selu(const Site& site) {
  const Value negative = call(Fn::elu, {site[0]}) * site.real("alpha", 1.67326319217681884765625);
  return {where_negative(site[0], negative) * site.real("gamma", 1.05070102214813232421875)};
}

Values hard_sigmoid(const Site& site) {
  const Value& x = site[0];
  return {call(Fn::clip, {x * site.real("alpha", 0.2) + site.real("beta", 0.5), number(x, 0), number(x, 1)})};
}

Values clip(const Site& site) {
  Value x = site[0];
  if (site.given(1) || site.has("min"))
    x = call(Fn::max, {x, site.given(1) ? site[1] : number(x, site.real("min", 0))});
  if (site.given(2) || site.has("max"))
    x = call(Fn::min, {x, site.given(2) ? site[2] : number(x, site.real("max", 0))});
  return {x};
}

Values cast_to(const Site& site) {
  site.integer("saturate", 1);
  const DType type = computed_as(dtype_of(site.integer("to", 0)));
  return {cast(site[0], type == DType::f64 && site.narrows_doubles ? DType::f32 : type)};
}

Values dropout(const Site& site) {
  if (site.given(2) && site.fixed(2).at(0) != 0) refuse("training mode is not supported");
  for (const char* only_for_training : {"ratio", "seed", "is_test"}) site.reading(only_for_training);
  return {site[0], expand(scalar(DType::boolean, 1), site[0].shape())};
}

/// Before opset 13, these work on everything from the axis on.
template <Value (*Work)(const Value&)>
Values along_axis(const Site& site) {
  const Value& x = site[0];
  const int axis = normalized_axis(site.integer("axis", site.opset >= 13 ? -1 : 1), x.rank());
  return {site.opset >= 13 ? move_axis(Work(move_axis(x, axis, -1)), -1, axis)
                           : reshape(Work(flatten_from(x, axis)), x.shape())};
}

Value drop_unless_kept(const Site& site, const Value& reduced, const Ints& axes) {
  if (site.integer("keepdims", 1) != 0) return reduced;
  Shape shape;
  for (int axis = 0; axis < reduced.rank(); ++axis) {
    if (std::ranges::count(axes, axis) + std::ranges::count(axes, axis - reduced.rank()) == 0)
      shape.push_back(reduced.dim(axis));
  }
  return reshape(reduced, shape);
}

Value reduced(const Site& site, const Value& x, const std::string& kind) {
  Ints axes = site.ints_or_operand("axes", 1);
  if (site.integer("noop_with_empty_axes", 0) == 0 && axes.empty()) {
    axes.resize(x.rank());
    std::iota(axes.begin(), axes.end(), 0);
  }
  Value result = reduce(x, kind, axes);
  if (product(x.shape()) == 0 && (kind == "max" || kind == "min" || kind == "log_sum_exp")) {
    result = expand(number(x, kind == "min" ? HUGE_VAL : -HUGE_VAL), result.shape());
  }
  return drop_unless_kept(site, result, axes);
}

template <bool Largest>
Values arg_extreme(const Site& site) {
  if (site.integer("select_last_index", 0) != 0) refuse("the attribute 'select_last_index' is not supported");
  const int axis = normalized_axis(site.integer("axis", 0), site[0].rank());
  return {drop_unless_kept(site, arg_best(site[0], axis, Largest), {axis})};
}

Values best_k(const Site& site) {
  site.integer("sorted", 1);
  return top_k(site[0], normalized_axis(site.integer("axis", -1), site[0].rank()),
               site.given(1) ? site.fixed(1).to_ints().at(0) : site.integer("k", 1), site.integer("largest", 1) != 0);
}

constexpr auto kImports = std::to_array<Import>({
    {"Abs", function<Fn::abs>},
    {"Acos", function<Fn::acos>},
    {"Acosh", function<Fn::acosh>},
    {"Add", function<Fn::add>},
    {"And", function<Fn::min>},
    {"ArgMax", arg_extreme<true>},
    {"ArgMin", arg_extreme<false>},
    {"Asin", function<Fn::asin>},
    {"Asinh", function<Fn::asinh>},
    {"Atan", function<Fn::atan>},
    {"Atanh", function<Fn::atanh>},
    {"Cast", cast_to},
    {"Ceil", function<Fn::ceil>},
    {"Clip", clip},
    {"Cos", function<Fn::cos>},
    {"Cosh", function<Fn::cosh>},
    {"Div", function<Fn::div>},
    {"Dropout", dropout},
    {"Elu", [](const Site& s) { return Values{where_negative(s[0], call(Fn::elu, {s[0]}) * s.real("alpha", 1))}; }},
    {"Equal", comparison<Fn::equal>},
    {"Erf", function<Fn::erf>},
    {"Exp", function<Fn::exp>},
    {"Floor", function<Fn::floor>},
    {"Greater", comparison<Fn::greater>},
    {"GreaterOrEqual", comparison<Fn::greater_equal>},
    {"HardSigmoid", hard_sigmoid},
    {"Hardmax", along_axis<hardmax>},
    {"Identity", [](const Site& s) { return Values{s[0]}; }},
    {"LeakyRelu", [](const Site& s) { return Values{where_negative(s[0], s[0] * s.real("alpha", 0.01))}; }},
    {"Less", comparison<Fn::less>},
    {"LessOrEqual", comparison<Fn::less_equal>},
    {"Log", function<Fn::log>},
    {"LogSoftmax", along_axis<log_softmax>},
    {"Max", fold<Fn::max>},
    {"Mean", [](const Site& s) { return Values{fold<Fn::add>(s)[0] * (1.0 / static_cast<double>(s.inputs.size()))}; }},
    {"Min", fold<Fn::min>},
    {"Mul", function<Fn::mul>},
    {"Neg", function<Fn::neg>},
    {"Not", [](const Site& s) { return Values{call(Fn::equal, {s[0], number(s[0], 0)})}; }},
    {"Or", function<Fn::max>},
    {"PRelu", [](const Site& s) { return Values{where_negative(s[0], s[0] * s[1])}; }},
    {"Pow", [](const Site& s) { return Values{call(Fn::pow, {s[0], cast(s[1], s[0].dtype())})}; }},
    {"Reciprocal", [](const Site& s) { return Values{number(s[0], 1) / s[0]}; }},
    {"ReduceL1", [](const Site& s) { return Values{reduced(s, call(Fn::abs, {s[0]}), "sum")}; }},
    {"ReduceL2", [](const Site& s) { return Values{call(Fn::sqrt, {reduced(s, s[0] * s[0], "sum")})}; }},
    {"ReduceLogSum", [](const Site& s) { return Values{call(Fn::log, {reduced(s, s[0], "sum")})}; }},
    {"ReduceLogSumExp", [](const Site& s) { return Values{reduced(s, s[0], "log_sum_exp")}; }},
    {"ReduceMax", [](const Site& s) { return Values{reduced(s, s[0], "max")}; }},
    {"ReduceMean", [](const Site& s) { return Values{reduced(s, s[0], "mean")}; }},
    {"ReduceMin", [](const Site& s) { return Values{reduced(s, s[0], "min")}; }},
    {"ReduceProd", [](const Site& s) { return Values{reduced(s, s[0], "product")}; }},
    {"ReduceSum", [](const Site& s) { return Values{reduced(s, s[0], "sum")}; }},
    {"ReduceSumSquare", [](const Site& s) { return Values{reduced(s, s[0] * s[0], "sum")}; }},
    {"Relu", function<Fn::relu>},
    {"Round", function<Fn::round>},
    {"Selu", selu},
    {"Sigmoid", function<Fn::sigmoid>},
    {"Sign", function<Fn::sign>},
    {"Sin", function<Fn::sin>},
    {"Sinh", function<Fn::sinh>},
    {"Softmax", along_axis<softmax>},
    {"Softplus", [](const Site& s) { return Values{call(Fn::log_add_exp, {s[0], number(s[0], 0)})}; }},
    {"Softsign", [](const Site& s) { return Values{s[0] / (call(Fn::abs, {s[0]}) + 1)}; }},
    {"Sqrt", function<Fn::sqrt>},
    {"Sub", function<Fn::sub>},
    {"Sum", fold<Fn::add>},
    {"Tan", function<Fn::tan>},
    {"Tanh", function<Fn::tanh>},
    {"TopK", best_k},
    {"Where", [](const Site& s) { return Values{call(Fn::select, {cast(s[0], s[1].dtype()), s[1], s[2]})}; }},
    {"Xor", function<Fn::not_equal>},
});

}  // namespace

std::span<const Import> arithmetic_imports() { return kImports; }

}  // namespace cntk::onnx
