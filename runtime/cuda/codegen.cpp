#include "cuda/codegen.h"

#include <bit>

#include "base/error.h"

namespace cntk::cuda {
namespace {

std::string converted(const std::string& value, DType type) {
  return type == DType::boolean ? format("({} != 0)", value) : format("convert<{}>({})", name_of(type), value);
}

}  // namespace

std::string expression_code(const Expression& expression, const std::function<std::string(int)>& operand) {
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
    } else {
      std::string names;
      for (int k = 0; k < info_of(fn).operands; ++k) names += format("const T {} = t{}; ", "abc"[k], args[k]);
      value = format("[&] {{ using T = {}; {}return T({}); }}()", name_of(type), names, info_of(fn).formula);
    }
    code += format("    const {} t{} = {};\n", name_of(type), i, value);
  }
  return code;
}

}  // namespace cntk::cuda
