// Elementwise functions.
#include <algorithm>
#include <array>
#include <cmath>

#include "formats/onnx/element_types.h"
#include "formats/onnx/import.h"
#include "ops/indexing.h"

namespace cntk::onnx {
namespace {

/// Before opset 7, the second operand may be lined up with any axis of the first.
Values operands_of(const ImportContext& context) {
  Values operands;
  for (size_t i = 0; i < context.inputs.size(); ++i) operands.push_back(context[i]);
  if (context.flag("broadcast") && context.has("axis"))
    operands.at(1) =
        reshape(context[1],
                context[1].shape() + Shape(std::max(context[0].rank() - context.axis(0) - context[1].rank(), 0), 1));
  return operands;
}

Value computed(Fn fn, Values operands) {
  if (operands.empty()) fail("input 1 is missing");
  const DType type = operands[0].dtype();
  if (info_of(fn).takes_integers) return broadcasting(fn, std::move(operands));
  const DType real = as_real(operands[0]).dtype();
  for (Value& operand : operands) operand = cast(operand, real);
  return cast(broadcasting(fn, std::move(operands)), type);
}

template <Fn F>
Values function(const ImportContext& context) {
  return {computed(F, operands_of(context))};
}

template <Fn F>
Values comparison(const ImportContext& context) {
  return {cast(computed(F, operands_of(context)), DType::boolean)};
}

/// A double holds only the smaller powers of a 64-bit integer exactly. The others are found by squaring.
Values power(const ImportContext& context) {
  const Values operands = operands_of(context);
  const Value nearest = computed(Fn::pow, operands);
  const DType type = nearest.dtype();
  if (is_real(type) || size_of(type) < sizeof(int64_t) || is_real(context[1].dtype())) return {nearest};
  Value square = operands[0];
  Value exponent = cast(operands[1], type);
  Value exact = number(square, 1);
  for (int bit = 0; bit < 6; ++bit, square = square * square, exponent = exponent / 2)
    exact = select(exponent - exponent / 2 * 2, broadcasting(Fn::mul, {exact, square}), exact);
  return {select(less(call(Fn::abs, {as_real(nearest)}), 0x1p53), nearest, exact)};
}

Value folded(const ImportContext& context, Fn fn) {
  Value result = context[0];
  for (size_t i = 1; i < context.inputs.size(); ++i) result = broadcasting(fn, {result, context[i]});
  return result;
}

Value where_negative(const Value& x, const Value& negative) { return select(less(x, 0), negative, x); }
Value softplus(const Value& x) { return call(Fn::log_add_exp, {x, number(x, 0)}); }

Values elu(const ImportContext& context) {
  const Value plain = call(Fn::elu, {context[0]});
  const double alpha = context.real("alpha", 1);
  return {alpha == 1 ? plain : where_negative(context[0], plain * alpha)};
}

Values selu(const ImportContext& context) {
  const Value negative = call(Fn::elu, {context[0]}) * context.real("alpha", 1.67326319217681884765625);
  return {where_negative(context[0], negative) * context.real("gamma", 1.05070102214813232421875)};
}

Values celu(const ImportContext& context) {
  const double alpha = context.real("alpha", 1);
  if (alpha == 1) return elu(context);
  return {where_negative(context[0], (call(Fn::exp, {context[0] / alpha}) - 1) * alpha)};
}

/// Before opset 7, a vector of slopes is along the channels.
Values parametric_relu(const ImportContext& context) {
  const Value& x = context[0];
  const bool per_channel = context.opset < 7 && context[1].rank() == 1 && x.rank() > 2 && context[1].dim(0) == x.dim(1);
  return {where_negative(x, x * (per_channel ? along(context[1], 1, x.rank()) : context[1]))};
}

Values hard_sigmoid(const ImportContext& context) {
  const Value& x = context[0];
  return {call(Fn::clip, {x * context.real("alpha", 0.2) + context.real("beta", 0.5), number(x, 0), number(x, 1)})};
}

Values swish(const ImportContext& context) {
  const double alpha = context.real("alpha", 1);
  return {alpha == 1 ? call(Fn::silu, {context[0]}) : context[0] * call(Fn::sigmoid, {context[0] * alpha})};
}

Values shrink(const ImportContext& context) {
  const Value x = as_real(context[0]);
  const Value is_large = less(number(x, context.real("lambd", 0.5)), call(Fn::abs, {x}));
  return {cast(select(is_large, x - call(Fn::sign, {x}) * context.real("bias", 0), 0), context[0].dtype())};
}

Values clip(const ImportContext& context) {
  Value x = context[0];
  if (const Value lowest = context.operand_or(1, "min")) x = maximum(x, reshape(cast(lowest, x.dtype()), {}));
  if (const Value highest = context.operand_or(2, "max")) x = minimum(x, reshape(cast(highest, x.dtype()), {}));
  return {x};
}

Values modulo(const ImportContext& context) {
  const Value& b = context[1];
  const Value a = expand(context[0], joint_shape(context[0].shape(), b.shape()));
  if (!context.flag("fmod")) return {floor_mod(a, b)};
  return {is_real(a.dtype()) ? call(Fn::fmod, {a, b}) : a - a / b * b};
}

Values is_infinite(const ImportContext& context) {
  const Value& x = context[0];
  if (context.flag("detect_negative", true) && context.flag("detect_positive", true))
    return {cast(equal(call(Fn::abs, {x}), HUGE_VAL), DType::boolean)};
  const auto detected = [&](std::string_view name, double value) {
    return equal(x, context.flag(name, true) ? value : NAN);
  };
  return {cast(detected("detect_negative", -HUGE_VAL) + detected("detect_positive", HUGE_VAL), DType::boolean)};
}

Values bit_shift(const ImportContext& context) {
  const Value& x = context[0];
  const bool is_left = context.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  const Fn shift = is_left ? Fn::shift_left : Fn::shift_right;
  if (!name_of(x.dtype()).starts_with("int")) return {broadcasting(shift, {x, context[1]})};
  // A negative count shifts everything out. On the way right, the sign fills what is vacated.
  const Value count = select(less(context[1], 0), number(x, 64), context[1]);
  if (is_left) return {broadcasting(shift, {x, count})};
  const Value sign = -less(x, 0);
  return {call(Fn::bit_xor, {broadcasting(shift, {call(Fn::bit_xor, {x, sign}), count}), sign})};
}

/// Elu is this function below zero.
Values exp_minus_one(const ImportContext& context) {
  const Value& x = context[0];
  return {select(less(number(x, 0), x), -call(Fn::elu, {-x}) * call(Fn::exp, {x}), call(Fn::elu, {x}))};
}

/// The ratio undoes the rounding of the sum.
Values log_of_one_plus(const ImportContext& context) {
  const Value& x = context[0];
  const Value sum = x + 1;
  return {select(equal(sum, 1) + equal(sum, HUGE_VAL), x, call(Fn::log, {sum}) * (x / (sum - 1)))};
}

Values gelu(const ImportContext& context) {
  return {call(context.choice("approximate", {"none", "tanh"}) == "none" ? Fn::gelu : Fn::gelu_tanh, {context[0]})};
}

template <Values (*Gate)(const ImportContext&)>
Values gated(const ImportContext& context) {
  return {Gate(context)[0] * context[1]};
}

/// The first opset named types by text.
int32_t type_named(const ImportContext& context) {
  constexpr std::array<std::string_view, 14> kNames{"",        "FLOAT",  "UINT8",  "INT8",   "UINT16",
                                                    "INT16",   "INT32",  "INT64",  "STRING", "BOOL",
                                                    "FLOAT16", "DOUBLE", "UINT32", "UINT64"};
  return static_cast<int32_t>(std::ranges::find(kNames, context.attributes.text("to")) - kNames.begin());
}

Value power_of_two(const ImportContext& context, const Value& x, const NarrowType& type) {
  const std::string mode = context.choice("round_mode", {"up", "down", "nearest"});
  const Value held = clamp(x, type.lowest, type.highest);
  const Value below = call(Fn::binade, {held});
  const Value stays = mode == "up" ? equal(held, below) : less(held, below * (mode == "down" ? 2 : 1.5));
  const Value power = select(stays, below, below * 2);
  return select(equal(held, context.flag("saturate", true) ? held : x), power, NAN);
}

/// A cast to half precision does nothing, as the graph computes in float32. It rounds only a constant, or if its result
/// is cast again or is an output.
Value cast_to(const ImportContext& context, DType type) {
  const Value& given = context[0];
  const Operand& operand = context.operands[0];
  const int32_t wanted = context.result_element_type;
  const bool rounds_first = operand.is_unrounded && wanted != operand.narrow_type;
  const Value x = rounds_first ? rounded(given, *narrow_type(operand.narrow_type), false) : given;
  const NarrowType* narrow = narrow_type(wanted);
  if (narrow == nullptr) return cast(x, type);
  if (!is_real(type)) {
    const Value shifted = as_index(x) - narrow->lowest;
    return cast(floor_mod(shifted, number(shifted, narrow->highest - narrow->lowest + 1)) + narrow->lowest, type);
  }
  if (narrow->fraction_bits == 0) return power_of_two(context, cast(x, type), *narrow);
  if (!is_half_type(wanted)) return rounded(cast(x, type), *narrow, context.flag("saturate", true));
  if (const Tensor* known = context.fixed(x)) return constant(known->converted(dtype_of(wanted)).converted(type));
  context.result_is_unrounded = wanted != operand.narrow_type || operand.is_unrounded;
  return cast(x, type);
}

Values cast_node(const ImportContext& context) {
  const auto to = std::ranges::find(context.attributes.entries(), "to", &Attributes::Entry::first);
  if (to == context.attributes.entries().end()) fail("the attribute 'to' is missing");
  const bool is_named = std::holds_alternative<std::string>(to->second);
  return {cast_to(context, is_named ? context.result_type("", type_named(context)) : context.result_type("to", 0))};
}

Values bit_cast(const ImportContext& context) {
  context.result_type("to", 0);
  for (const int32_t type : {context.element_type(0), context.result_element_type}) {
    if (narrow_type(type) != nullptr && !is_half_type(type)) refuse("the element type {} is not supported here", type);
  }
  return {reinterpret(context[0], dtype_of(context.element_type(0)), dtype_of(context.result_element_type))};
}

constexpr std::string_view kOldBroadcast = "axis broadcast";

constexpr auto kImports = std::to_array<Import>({
    {"Abs", function<Fn::abs>},
    {"Acos", function<Fn::acos>},
    {"Acosh", function<Fn::acosh>},
    {"Add", function<Fn::add>, kOldBroadcast},
    {"Affine", [](const ImportContext& s) { return Values{s[0] * s.real("alpha", 1) + s.real("beta", 0)}; },
     "alpha beta"},
    {"And", function<Fn::min>, kOldBroadcast},
    {"Asin", function<Fn::asin>},
    {"Asinh", function<Fn::asinh>},
    {"Atan", function<Fn::atan>},
    {"Atanh", function<Fn::atanh>},
    {"BitCast", bit_cast, "to"},
    {"BitShift", bit_shift, "direction"},
    {"BitwiseAnd", function<Fn::bit_and>},
    {"BitwiseNot", [](const ImportContext& s) { return Values{-s[0] - 1}; }},
    {"BitwiseOr", function<Fn::bit_or>},
    {"BitwiseXor", function<Fn::bit_xor>},
    {"Cast", cast_node, "to saturate round_mode"},
    {"CastLike", [](const ImportContext& s) { return Values{cast_to(s, s.result_type("", s.element_type(1)))}; },
     "saturate round_mode"},
    {"Ceil", function<Fn::ceil>},
    {"Celu", celu, "alpha"},
    {"Clip", clip, "min max"},
    {"Cos", function<Fn::cos>},
    {"Cosh", function<Fn::cosh>},
    {"Div", function<Fn::div>, kOldBroadcast},
    {"Elu", elu, "alpha"},
    {"Equal", comparison<Fn::equal>, kOldBroadcast},
    {"Erf", function<Fn::erf>},
    {"Exp", function<Fn::exp>},
    {"Expm1", exp_minus_one},
    {"Floor", function<Fn::floor>},
    {"GeGLU", gated<gelu>, "approximate"},
    {"Gelu", gelu, "approximate"},
    {"Greater", comparison<Fn::greater>, kOldBroadcast},
    {"GreaterOrEqual", comparison<Fn::greater_equal>},
    {"HardSigmoid", hard_sigmoid, "alpha beta"},
    {"HardSwish", function<Fn::hard_swish>},
    {"Identity", [](const ImportContext& s) { return Values{s[0]}; }},
    {"IsInf", is_infinite, "detect_negative detect_positive"},
    {"IsNaN", [](const ImportContext& s) { return Values{cast(call(Fn::not_equal, {s[0], s[0]}), DType::boolean)}; }},
    {"LeakyRelu", [](const ImportContext& s) { return Values{where_negative(s[0], s[0] * s.real("alpha", 0.01))}; },
     "alpha"},
    {"Less", comparison<Fn::less>, kOldBroadcast},
    {"LessOrEqual", comparison<Fn::less_equal>},
    {"Log", function<Fn::log>},
    {"Log1p", log_of_one_plus},
    {"Max", [](const ImportContext& s) { return Values{folded(s, Fn::max)}; }},
    {"Mean", [](const ImportContext& s) { return Values{folded(s, Fn::add) / static_cast<double>(s.inputs.size())}; }},
    {"Min", [](const ImportContext& s) { return Values{folded(s, Fn::min)}; }},
    {"Mish", [](const ImportContext& s) { return Values{s[0] * call(Fn::tanh, {softplus(s[0])})}; }},
    {"Mod", modulo, "fmod"},
    {"Mul", function<Fn::mul>, kOldBroadcast},
    {"Neg", function<Fn::neg>},
    {"Not", [](const ImportContext& s) { return Values{equal(s[0], 0)}; }},
    {"Or", function<Fn::max>, kOldBroadcast},
    {"PRelu", parametric_relu},
    {"ParametricSoftplus",
     [](const ImportContext& s) { return Values{softplus(s[0] * s.real("beta", 1)) * s.real("alpha", 1)}; },
     "alpha beta"},
    {"Pow", power, kOldBroadcast},
    {"Reciprocal", [](const ImportContext& s) { return Values{number(s[0], 1) / s[0]}; }},
    {"Relu", function<Fn::relu>},
    {"Round", function<Fn::round>},
    {"Scale", [](const ImportContext& s) { return Values{s[0] * s.real("scale", 1)}; }, "scale"},
    {"ScaledTanh",
     [](const ImportContext& s) { return Values{call(Fn::tanh, {s[0] * s.real("beta", 1)}) * s.real("alpha", 1)}; },
     "alpha beta"},
    {"Selu", selu, "alpha gamma"},
    {"Shrink", shrink, "bias lambd"},
    {"Sigmoid", function<Fn::sigmoid>},
    {"Sign", function<Fn::sign>},
    {"Sin", function<Fn::sin>},
    {"Sinh", function<Fn::sinh>},
    {"Softplus", [](const ImportContext& s) { return Values{softplus(s[0])}; }},
    {"Softsign", [](const ImportContext& s) { return Values{s[0] / (call(Fn::abs, {s[0]}) + 1)}; }},
    {"Sqrt", function<Fn::sqrt>},
    {"Sub", function<Fn::sub>, kOldBroadcast},
    {"Sum", [](const ImportContext& s) { return Values{folded(s, Fn::add)}; }},
    {"SwiGLU", gated<swish>, "alpha"},
    {"Swish", swish, "alpha"},
    {"Tan", function<Fn::tan>},
    {"Tanh", function<Fn::tanh>},
    {"ThresholdedRelu",
     [](const ImportContext& s) { return Values{select(less(number(s[0], s.real("alpha", 1)), s[0]), s[0], 0)}; },
     "alpha"},
    {"Where", [](const ImportContext& s) { return Values{select(s[0], s[1], s[2])}; }},
    {"Xor", function<Fn::not_equal>, kOldBroadcast},
});

}  // namespace

std::span<const Import> arithmetic_imports() { return kImports; }

}  // namespace cntk::onnx
