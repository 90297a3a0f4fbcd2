#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "graph/scalar_functions.h"

namespace cntk {

enum class Fn : uint8_t {
  input,     ///< reads operand args[0], and converts it to the instruction's type
  constant,  ///< the instruction's number
  cast,
#define CNTK_ENUMERATE(name, ...) name,
  CNTK_SCALAR_FUNCTIONS(CNTK_ENUMERATE)
#undef CNTK_ENUMERATE
};

struct FnInfo {
  std::string_view name;
  int operands;
  bool takes_integers;
  std::string_view formula;
};

const FnInfo& info_of(Fn fn);
std::optional<Fn> find_function(std::string_view name);

struct Instruction {
  Fn fn = Fn::input;
  DType type = DType::f32;    ///< of the result, and of the arguments unless this is a cast
  std::array<int, 3> args{};  ///< earlier instructions
  double number = 0;

  bool operator==(const Instruction&) const = default;
};

/// Scalar code without branches, from a list of operands to a list of results.
struct Expression {
  std::vector<Instruction> code;
  std::vector<int> results;

  /// Returns the instruction's position, which is that of an equal one if there is any.
  int append(const Instruction& instruction);
  /// Appends all of `other`, with `operands` in place of its inputs. Returns the positions of its results.
  std::vector<int> inline_call(const Expression& other, const std::vector<int>& operands);

  static Expression copy(DType type);
  bool is_copy() const { return code.size() == 1 && code[0].fn == Fn::input && results.size() == 1; }
  std::string to_string() const;
  bool operator==(const Expression&) const = default;
};

}  // namespace cntk
