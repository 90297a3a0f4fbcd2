#include "formats/cntk/translation.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "formats/cntk/translate_custom.h"
#include "formats/cntk/translate_onnx.h"
#include "formats/modest_integers.h"
#include "ops/elementwise.h"
#include "ops/evaluate.h"
#include "ops/leaves.h"

namespace cntk {
namespace {

const std::map<std::string_view, Fn>& scalar_functions() {
  static const std::map<std::string_view, Fn> functions{{"Abs", Fn::abs},
                                                        {"Acos", Fn::acos},
                                                        {"Asin", Fn::asin},
                                                        {"Asinh", Fn::asinh},
                                                        {"Atan", Fn::atan},
                                                        {"Atanh", Fn::atanh},
                                                        {"Clip", Fn::clip},
                                                        {"Cos", Fn::cos},
                                                        {"Cosh", Fn::cosh},
                                                        {"ELU", Fn::elu},
                                                        {"ElementTimes", Fn::mul},
                                                        {"Equal", Fn::equal},
                                                        {"Exp", Fn::exp},
                                                        {"Floor", Fn::floor},
                                                        {"Greater", Fn::greater},
                                                        {"GreaterEqual", Fn::greater_equal},
                                                        {"Less", Fn::less},
                                                        {"LessEqual", Fn::less_equal},
                                                        {"Log", Fn::guarded_log},
                                                        {"LogPlus", Fn::log_add_exp},
                                                        {"Minus", Fn::sub},
                                                        {"Negate", Fn::neg},
                                                        {"NotEqual", Fn::not_equal},
                                                        {"Plus", Fn::add},
                                                        {"Pow", Fn::guarded_pow},
                                                        {"ReLU", Fn::relu},
                                                        {"Reciprocal", Fn::guarded_reciprocal},
                                                        {"Select", Fn::select},
                                                        {"Sigmoid", Fn::sigmoid},
                                                        {"Sin", Fn::sin},
                                                        {"Sinh", Fn::sinh},
                                                        {"Sqrt", Fn::guarded_sqrt},
                                                        {"StableSigmoid", Fn::sigmoid},
                                                        {"Tan", Fn::tan},
                                                        {"Tanh", Fn::tanh}};
  return functions;
}

Variable translate_scalar_function(const TranslateContext& context) {
  const Fn fn = scalar_functions().at(context.node.operation);
  if (std::ssize(context.operands) != info_of(fn).operands) {
    fail("expected {} operands, found {}", info_of(fn).operands, context.operands.size());
  }
  return broadcast_call(fn, context.operands);
}

const std::map<std::string_view, Translation>& translations() {
  static const auto all = [] {
    std::map<std::string_view, Translation> table;
    for (const auto group : {arithmetic_translations(), shape_translations(), window_translations(),
                             sequence_translations(), criterion_translations(), random_translations()}) {
      for (const Translation& translation : group) table.emplace(translation.operation, translation);
    }
    for (const auto& [name, fn] : scalar_functions()) table.emplace(name, Translation{name, translate_scalar_function});
    return table;
  }();
  return all;
}

const Translation* translation_of(const NetworkNode& node) {
  static constexpr Translation kCustom{"Foreign", translate_custom};
  if (node.operation == kCustom.operation && node.attributes.has("code")) return &kCustom;
  const auto found = translations().find(node.operation);
  return found == translations().end() ? nullptr : &found->second;
}

/// CNTK lets a constant of one precision meet data of another.
void unify_types(Variables& operands, bool keeps_indices) {
  const Variable* model = nullptr;
  for (const Variable& operand : operands) {
    if (is_real(operand.value.dtype()) && (model == nullptr || operand.lead() > model->lead() ||
                                           (operand.lead() == model->lead() && model->rank() == 0))) {
      model = &operand;
    }
  }
  const DType type = model == nullptr ? DType::f32 : model->value.dtype();
  for (Variable& operand : operands) {
    if (is_real(operand.value.dtype()) || !keeps_indices) operand.value = cast(operand.value, type);
  }
}

}  // namespace

std::optional<Fn> scalar_function_of(std::string_view operation) {
  const auto found = scalar_functions().find(operation);
  return found == scalar_functions().end() ? std::nullopt : std::optional(found->second);
}

std::vector<std::string_view> translated_operations() {
  std::vector<std::string_view> names;
  for (const auto& [name, translation] : translations()) names.push_back(name);
  return names;
}

Variable Translator::translate(const NetworkNode& node, Variables operands) {
  if (is_onnx(node.operation)) {
    // The importer names the node in its errors, and leaves the types alone.
    const TranslateContext context{*this, node, std::move(operands)};
    const std::optional<Variable> intercepted = intercept ? intercept(context) : std::nullopt;
    return intercepted ? *intercepted : translate_onnx(context);
  }
  return with_context(format("node {} ({})", quote(node.shown_name()), node.operation), [&] {
    const Translation* translation = translation_of(node);
    if (translation == nullptr && node.attributes.has("plugin_operation"))
      refuse("the operation {} is a plug-in's; name that plug-in", quote(node.attributes.text("plugin_operation")));
    if (translation == nullptr) {
      refuse("{} can't be computed here; ask for the nodes before it instead",
             node.attributes.text_or("what", "this operation"));
    }
    if (node.operation != "Foreign") expect_modest_integers(node.attributes, {"rngOffset", "rngSeed", "runCount"});
    unify_types(operands, translation->takes_indices);
    const TranslateContext context{*this, node, std::move(operands)};
    const std::optional<Variable> intercepted = intercept ? intercept(context) : std::nullopt;
    Variable result = intercepted ? *intercepted : translation->translate(context);
    label_new_nodes({result.value}, node.shown_name());
    return result;
  });
}

DType Translator::working_type(DType stored) const {
  return stored == DType::f64 && narrow_doubles ? DType::f32 : computed_as(stored);
}

std::string Translator::new_symbol() { return format("measured.{}", symbol_count++); }

std::string Translator::symbol_for(const Value& source) {
  std::string& symbol = symbols_[source];
  if (symbol.empty()) symbol = new_symbol();
  return symbol;
}

const NetworkNode& Translator::behind(int node) const {
  const auto is_alias = [](const NetworkNode& candidate) {
    return (candidate.operation == "NoOp" || candidate.operation == "StopGradient") && !candidate.inputs.empty();
  };
  // The bound is for a damaged file, whose aliases may form a ring.
  for (size_t steps = 0; steps < network.nodes.size() && is_alias(network.nodes[node]); ++steps)
    node = network.nodes[node].inputs[0];
  return network.nodes[node];
}

// FNV-1a
int64_t seed_of(std::string_view uid) {
  uint64_t hash = 0xcbf29ce484222325ULL;
  for (const char letter : uid) hash = (hash ^ static_cast<uint8_t>(letter)) * 0x100000001b3ULL;
  return static_cast<int64_t>(hash);
}

const Variable& TranslateContext::operator[](size_t position) const {
  if (position >= operands.size()) fail("expected at least {} operands, found {}", position + 1, operands.size());
  return operands[position];
}

int64_t TranslateContext::fixed_integer(size_t position) const {
  const Value& value = (*this)[position].value;
  const bool fixed =
      std::ranges::none_of(sorted_nodes({value}), [](const NodePtr& part) { return part->is(op::input); });
  if (!fixed || product(value.shape()) != 1) fail("operand {} must be one fixed number", position + 1);
  return evaluate(Graph{{}, {value}}, {}, {})[0].to_ints()[0];
}

}  // namespace cntk
