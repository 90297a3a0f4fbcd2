#include "cuda/codegen.h"

#include <bit>

#include "base/error.h"
#include "ops/matmul.h"

namespace cntk::cuda {
namespace {

std::string converted(const std::string& value, DType type) {
  return type == DType::boolean ? format("({} != 0)", value) : format("convert<{}>({})", name_of(type), value);
}

/// As in device/prelude.cuh.
bool has_quick_form(Fn fn) {
  return fn == Fn::sigmoid || fn == Fn::tanh || fn == Fn::silu || fn == Fn::gelu || fn == Fn::gelu_tanh;
}

}  // namespace

std::string expression_code(const Expression& expression, const std::function<std::string(int)>& operand,
                            DType storage) {
  std::string code;
  for (size_t i = 0; i < expression.code.size(); ++i) {
    const auto& [fn, type, args, number] = expression.code[i];
    std::string value;
    if (fn == Fn::input) {
      value = converted(operand(args[0]), type);
    } else if (fn == Fn::constant) {
      // As bits, so that infinities and NaN need no names.
      value = converted(format("__longlong_as_double({:#x}ULL)", std::bit_cast<uint64_t>(number)), type);
    } else if (fn == Fn::cast) {
      value = converted(format("t{}", args[0]), type);
    } else if (is_half(storage) && type == DType::f32 && has_quick_form(fn)) {
      value = format("quick_{}(t{})", info_of(fn).name, args[0]);
    } else {
      std::string names;
      for (int k = 0; k < info_of(fn).operands; ++k) names += format("const T {} = t{}; ", "abc"[k], args[k]);
      value = format("[&] {{ using T = {}; {}return T({}); }}()", name_of(type), names, info_of(fn).formula);
    }
    code += format("    const {} t{} = {};\n", name_of(type), i, value);
  }
  return code;
}

std::string activation_code(const Node& layer) {
  const DType stored = layer.types()[0].dtype;
  Expression code = Expression::copy(computed_as(stored));
  if (const std::optional<Fn> fn = activation_of(layer)) code.results = {code.append({*fn, computed_as(stored), {0}})};
  return format("CNTK_FN auto activate({} sum) {{\n{}  return t{};\n}}\n", name_of(computed_as(stored)),
                expression_code(code, [](int) { return "sum"; }, stored), code.results[0]);
}

}  // namespace cntk::cuda
