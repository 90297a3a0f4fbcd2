// Operations on each element, and random numbers.
#include "operations/term.h"

namespace cntk::operations {
namespace {

Term is_positive(const Term& x) { return op("Greater", {x, 0}); }

Term bend(const Term& x, const Term& below_zero) { return op("ElementSelect", {op("Less", {x, 0}), below_zero, x}); }

Term scaled_elu(const Call& x) { return bend(x[0], x.settings.real("alpha") * Term(primitive("ELU", {x[0]}))); }

Term hard_sigmoid(const Call& x) {
  return op("ElementMax", {op("ElementMin", {x[0] * x.settings.real("alpha") + x.settings.real("beta"), 1}), 0});
}

Term sum(const Call& x) {
  Term total = op("Alias", {x[0]});
  for (size_t i = 1; i < x.operands.size(); ++i) total = total + x[i];
  return total;
}

Operation choice(const std::string& name, const std::string& comparison) {
  return as_block(name, [=](const Call& x) { return op("ElementSelect", {op(comparison, x.operands), x[0], x[1]}); });
}

Operation filled(double value) {
  return [value](const Call& x) { return op("ConstantLike", x.operands, {{"fillValue", value}}, x.name); };
}

/// Without an operand, the settings have the shape and the type.
Operation random(const std::string& kind, const std::vector<std::string>& parameters) {
  return [=](const Call& x) {
    std::vector<double> numbers;
    for (const std::string& parameter : parameters) numbers.push_back(x.settings.real(parameter));
    if (kind == "uniform" ? !(numbers[1] > numbers[0])
                          : !(numbers.back() >= 0) || (kind == "bernoulli" && numbers[0] > 1))
      fail("there is no {} distribution whose {} is {}", kind, parameters.back(), numbers.back());
    Attributes attributes{
        {"randomDistributionType", kind},
        {"randomDistributionArgs", Tensor::copy_of(numbers.data(), DType::f64, {std::ssize(numbers)}, DType::f64)},
        {"rngSeed", x.settings.integer("rngSeed")}};
    if (x.operands.empty()) {
      attributes.set("newShape", x.settings.ints("newShape"));
      attributes.set("newDataType", x.settings.integer("newDataType"));
    }
    return primitive("RandomDistribution", x.operands, attributes, x.name);
  };
}

}  // namespace

Table elementwise_operations() {
  Table all{
      {"Alias", as_primitive("NoOp")},
      {"ConstantLike", as_primitive("ConstantOp")},
      {"ElementSelect", as_primitive("Select")},
      {"LogAddExp", as_primitive("LogPlus")},
      {"Sigmoid", as_primitive("StableSigmoid")},
      {"ZerosLike", filled(0)},
      {"OnesLike", filled(1)},
      {"Square", [](const Call& x) { return op("ElementTimes", {x[0], x[0]}, {}, x.name); }},
      {"Ceil", [](const Call& x) { return op("Negate", {op("Floor", {op("Negate", {x[0]})})}, {}, x.name); }},
      {"Round", [](const Call& x) { return op("Floor", {x[0] + 0.5}, {}, x.name); }},
      {"ElementDivide", as_block("ElementDivide", [](const Call& x) { return x[0] * op("Reciprocal", {x[1]}); })},
      {"ElementMax", choice("ElementMax", "Greater")},
      {"ElementMin", choice("ElementMin", "Less")},
      {"Sum", as_block("Sum", sum)},
      {"Mean",
       as_block("Mean", [](const Call& x) { return op("Sum", x.operands) / static_cast<double>(x.operands.size()); })},
      {"ElementNot", as_block("Not", [](const Call& x) { return op("LessEqual", {x[0], 0}); })},
      {"ElementAnd", as_block("And", [](const Call& x) { return is_positive(x[0]) * is_positive(x[1]); })},
      {"ElementOr", as_block("Or", [](const Call& x) { return is_positive(op("ElementMax", x.operands)); })},
      {"ElementXor",
       as_block("Xor", [](const Call& x) { return op("NotEqual", {is_positive(x[0]), is_positive(x[1])}); })},
      {"ELU",
       [](const Call& x) {
         return x.settings.real_or("alpha", 1) == 1 ? primitive("ELU", x.operands, {}, x.name)
                                                    : x.block("ELU", scaled_elu);
       }},
      {"SELU", as_block("SELU", [](const Call& x) { return x.settings.real("gamma") * scaled_elu(x); })},
      {"LeakyReLU",
       as_block("LeakyReLU", [](const Call& x) { return bend(x[0], x.settings.real_or("alpha", 0.01) * x[0]); })},
      {"PReLU",
       [](const Call& x) {
         return Call{{x[1], x[0]}, {}, x.name}.block("PReLU", [](const Call& y) { return bend(y[0], y[1] * y[0]); });
       }},
      {"Softplus", as_block("Softplus", [](const Call& x) { return op("LogAddExp", {x[0], 0}); })},
      {"Softsign", as_block("Softsign", [](const Call& x) { return x[0] / (Term(op("Abs", {x[0]})) + 1); })},
      {"HardSigmoid", as_block("HardSigmoid", hard_sigmoid)}};
  for (const char* name : {"Abs",          "Acos",         "Asin",
                           "Asinh",        "Assign",       "Atan",
                           "Atanh",        "Cast",         "Clip",
                           "Cos",          "Cosh",         "Combine",
                           "ElementTimes", "Equal",        "Exp",
                           "Floor",        "Greater",      "GreaterEqual",
                           "Less",         "LessEqual",    "Log",
                           "Minus",        "Negate",       "NotEqual",
                           "Plus",         "Pow",          "Reciprocal",
                           "ReLU",         "Sin",          "Sinh",
                           "Sqrt",         "StopGradient", "StraightThrough",
                           "Tan",          "Tanh"})
    all[name] = as_primitive(name);
  all["UniformRandom"] = all["UniformRandomLike"] = random("uniform", {"low", "high"});
  all["NormalRandom"] = all["NormalRandomLike"] = random("normal", {"mean", "scale"});
  all["GumbelRandom"] = all["GumbelRandomLike"] = random("gumbel", {"loc", "scale"});
  all["BernoulliRandom"] = all["BernoulliRandomLike"] = random("bernoulli", {"mean"});
  return all;
}

}  // namespace cntk::operations
