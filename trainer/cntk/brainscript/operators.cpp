#include "brainscript/operators.h"

#include <cmath>

#include "brainscript/nodes.h"

namespace cntk::bs {
namespace {

struct Operator {
  /// What the operands are called in the names of nodes.
  std::string_view operands;
  /// The node that it makes, if it is just one.
  std::string_view operation;
  double (*on_numbers)(double, double) = nullptr;
};

const Operator& operator_for(std::string_view mark) {
  static const std::map<std::string_view, Operator> table{
      {"+", {"PlusArgs", "Plus", [](double a, double b) { return a + b; }}},
      {"-", {"MinusArgs", "Minus", [](double a, double b) { return a - b; }}},
      {"*", {"TimesArgs", "Times", [](double a, double b) { return a * b; }}},
      {".*", {"ElementTimesArgs", "ElementTimes", [](double a, double b) { return a * b; }}},
      {"/", {"DivArgs", "", [](double a, double b) { return a / b; }}},
      {"%", {"ModArgs", "", [](double a, double b) { return std::fmod(a, b); }}},
      {"**", {"PowArgs", "Pow", [](double a, double b) { return std::pow(a, b); }}},
      {"==", {"EqualArgs", "Equal"}},
      {"!=", {"NotEqualArgs", "NotEqual"}},
      {"<", {"LTArgs", "Less"}},
      {"<=", {"LEArgs", "LessEqual"}},
      {">", {"GTArgs", "Greater"}},
      {">=", {"GTArgs", "GreaterEqual"}},
      {"&&", {"AndArgs", "ElementTimes"}},
      {"||", {"OrArgs", ""}},
      {">>", {"BeforeArgs", ""}},
      {"<<", {"ShiftArgs", ""}}};
  return table.at(mark);
}

template <class T>
std::optional<Object> compared(std::string_view mark, const Object& left, const Object& right) {
  if (!left.is<T>() || !right.is<T>()) return std::nullopt;
  const T& a = std::get<T>(left.held);
  const T& b = std::get<T>(right.held);
  if (mark == "==" || mark == "!=") return Object{(a == b) == (mark == "==")};
  if (mark == "<" || mark == ">") return Object{mark == "<" ? a < b : a > b};
  if (mark == "<=" || mark == ">=") return Object{mark == "<=" ? a <= b : a >= b};
  return std::nullopt;
}

std::optional<Object> on_nodes(Interpreter& interpreter, std::string_view mark, const Object& left, const Object& right,
                               const Path* path) {
  const auto add = [&](std::string_view operation, const std::vector<Object>& operands) {
    return add_operation(interpreter, operation, operands, path);
  };
  if (mark == "*" && (left.is<double>() || right.is<double>())) return add("ElementTimes", {left, right});
  if (mark == "/" && right.is<double>()) return add("ElementTimes", {left, {1 / interpreter.number(right)}});
  if (mark == "/" && left.is<double>() && interpreter.number(left) == 1) return add("Reciprocal", {right});
  if (mark == "/") return add("ElementTimes", {left, add("Reciprocal", {right})});
  if (mark == "||") return add("Select", {left, left, right});
  const std::string_view operation = operator_for(mark).operation;
  return operation.empty() ? std::nullopt : std::optional(add(operation, {left, right}));
}

Object composed(Interpreter& interpreter, const Function& first, const Function& second) {
  Function both = first;
  both.body = [&interpreter, &first, &second](const Members& arguments, const Path* path) {
    Thunk* between = interpreter.delay(
        [&interpreter, &first, arguments, path] { return first.body(arguments, interpreter.extend(path, "arg")); });
    return interpreter.apply(second, {between}, {}, path);
  };
  return interpreter.make(std::move(both));
}

Object without_first(Interpreter& interpreter, const Array& array, const Object& count) {
  if (interpreter.integer(count) < 0) interpreter.reject(count, "a count");
  const int64_t dropped = std::min(interpreter.integer(count), std::ssize(array.elements));
  return interpreter.make(Array{0, {array.elements.begin() + dropped, array.elements.end()}});
}

std::optional<Object> combined(Interpreter& interpreter, std::string_view mark, const Object& left, const Object& right,
                               const Path* path) {
  if (left.is<NodeId>() || right.is<NodeId>()) return on_nodes(interpreter, mark, left, right, path);
  const auto on_numbers = operator_for(mark).on_numbers;
  if (left.is<double>() && right.is<double>() && on_numbers != nullptr)
    return Object{on_numbers(interpreter.number(left), interpreter.number(right))};
  if (mark == "+" && left.is<std::string>() && right.is<std::string>()) {
    const std::string joined = interpreter.text(left) + interpreter.text(right);
    check_text_size(joined.size());
    return Object{joined};
  }
  if ((mark == "&&" || mark == "||") && left.is<bool>() && right.is<bool>()) return Object{right.held};
  if (mark == ">>") return composed(interpreter, interpreter.function(left), interpreter.function(right));
  if (mark == "<<") return without_first(interpreter, interpreter.array(left), right);
  if (left.is<double>()) return compared<double>(mark, left, right);
  return left.is<bool>() ? compared<bool>(mark, left, right) : compared<std::string>(mark, left, right);
}

}  // namespace

void check_text_size(size_t characters) {
  constexpr size_t kLongestText = 1 << 24;
  if (characters > kLongestText) fail("a text can have at most {} characters", kLongestText);
}

Object evaluate_unary(Interpreter& interpreter, const Expr& expr, const Scope* scope, const Path* path) {
  const bool is_not = expr.text == "!";
  if (expr.text == "+") return interpreter.evaluate(*expr.parts[0], scope, path);
  const Object operand =
      interpreter.evaluate(*expr.parts[0], scope, interpreter.extend(path, is_not ? "_not" : "_negate"));
  if (!operand.is<NodeId>()) return is_not ? Object{!interpreter.flag(operand)} : Object{-interpreter.number(operand)};
  return is_not ? add_operation(interpreter, "Minus", {{1.0}, operand}, path)
                : add_operation(interpreter, "Negate", {operand}, path);
}

Object evaluate_binary(Interpreter& interpreter, const Expr& expr, const Scope* scope, const Path* path) {
  const std::string& mark = expr.text;
  const auto operand = [&](int side) {
    return interpreter.evaluate(*expr.parts[side], scope, interpreter.extend(path, operator_for(mark).operands, side));
  };
  const Object left = operand(0);
  if (left.is<bool>() && mark == (interpreter.flag(left) ? "||" : "&&")) return {left.held};
  const Object right = operand(1);
  const std::optional<Object> result = combined(interpreter, mark, left, right, path);
  if (!result) fail("{} can't be applied to {} and {}", mark, interpreter.describe(left), interpreter.describe(right));
  return *result;
}

}  // namespace cntk::bs
