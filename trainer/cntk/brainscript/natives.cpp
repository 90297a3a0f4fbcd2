#include "brainscript/natives.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "base/text.h"
#include "brainscript/networks.h"
#include "brainscript/nodes.h"
#include "brainscript/operators.h"

namespace cntk::bs {
namespace {

/// `how` is what printf takes between the % and the letter.
template <class T>
std::string printed(const std::string& how, std::string_view letters, T value) {
  constexpr size_t kLongest = 6;
  const std::string pattern = format("%{}{}", how, letters);
  const size_t width = how.find_first_not_of("-+ 0");
  if (how.size() > kLongest || how.find_first_not_of("0123456789.", width) != std::string::npos ||
      std::ranges::count(how, '.') > 1) {
    fail("{} is not a format such as '8' or '.3'", quote(how));
  }
  std::string text(std::snprintf(nullptr, 0, pattern.c_str(), value), ' ');
  std::snprintf(text.data(), text.size() + 1, pattern.c_str(), value);
  return text;
}

std::string shown(Interpreter& interpreter, const Object& object, const std::string& how) {
  constexpr double kLargestExact = 1LL << 53;
  if (object.is<std::string>()) return printed(how, "s", interpreter.text(object).c_str());
  if (object.is<double>()) {
    const double number = interpreter.number(object);
    const bool is_whole = number == std::floor(number) && std::abs(number) < kLargestExact;
    return is_whole ? printed(how, "lld", static_cast<long long>(number)) : printed(how, "f", number);
  }
  if (!object.is<const Array*>() && !object.is<const Scope*>()) return interpreter.describe(object);
  return interpreter.on_behalf_of(interpreter.blame(), [&] {
    std::vector<std::string> parts;
    size_t size = 0;
    const auto add = [&](std::string part) { check_text_size(size += parts.emplace_back(std::move(part)).size() + 1); };
    if (object.is<const Array*>()) {
      for (Thunk* element : interpreter.array(object).elements)
        add(shown(interpreter, interpreter.force(element), how));
      return "(" + join(parts, " : ") + ")";
    }
    for (const auto& [name, thunk] : interpreter.record(object).members)
      add(format("{} = {}", name, shown(interpreter, interpreter.force(thunk, name), how)));
    return "{ " + join(parts, " ; ") + " }";
  });
}

Object print(const Call& call) {
  call.interpreter.messages.push_back(shown(call.interpreter, call["value"], call.text("format")));
  return call["value"];
}

Object replace(const Call& call) {
  const std::string text = call.text("s");
  const std::string from = call.text("from");
  const std::string to = call.text("to");
  if (from.empty()) fail("there is nothing to replace");
  std::string result;
  size_t done = 0;
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, done)) {
    check_text_size(result.append(text, done, at - done).append(to).size());
    done = at + from.size();
  }
  return {result.append(text, done)};
}

Object substring(const Call& call) {
  const std::string text = call.text("s");
  const int64_t begin = call.integer("begin");
  const int64_t count = call.integer("num");
  return {text.substr(std::clamp<int64_t>(begin < 0 ? begin + std::ssize(text) : begin, 0, std::ssize(text)),
                      count < 0 ? std::string::npos : count)};
}

Object character(const Call& call) {
  const int64_t code = call.integer("c");
  if (code < 0 || code > UINT16_MAX) call.interpreter.reject(call["c"], "the code of a character");
  return {to_utf8(std::u16string(1, static_cast<char16_t>(code)))};
}

Object length(const Call& call) {
  const Object& x = call["x"];
  if (x.is<std::string>()) return {static_cast<double>(call.text("x").size())};
  return {x.is<const Array*>() ? static_cast<double>(call.interpreter.array(x).elements.size()) : 1.0};
}

Object flatten(const Call& call) {
  Array array;
  for (const Object& element : call.all("x")) array.elements.push_back(call.interpreter.ready(element));
  return call.interpreter.make(std::move(array));
}

bool is_none(const Interpreter& interpreter, const Object& object) {
  return object.is<const Array*>() && interpreter.array(object).elements.empty();
}

Object is_same_object(const Call& call) {
  return {call["a"].held == call["b"].held ||
          (is_none(call.interpreter, call["a"]) && is_none(call.interpreter, call["b"]))};
}

Object whole_quotient(const Call& call) {
  const double quotient = std::trunc(call.interpreter.number(call["x"]) / call.interpreter.number(call["y"]));
  if (!std::isfinite(quotient)) fail("can't divide by 0");
  return {quotient + 0.0};
}

/// Each function's argument is named after its parameter, as if the calls had been written inside each other.
Object sequential(const Call& call) {
  Interpreter& interpreter = call.interpreter;
  std::vector<const Function*> steps;
  for (const Object& step : call.all("arrayOfFunctions")) {
    steps.push_back(&interpreter.function(step));
    if (steps.back()->parameters.size() != 1) interpreter.reject(step, "a function of one argument");
  }
  const auto body = [&interpreter, steps](const Members& arguments, const Path* path) {
    std::vector<const Path*> paths(steps.size(), path);
    for (size_t i = steps.size(); i-- > 1;) paths[i - 1] = interpreter.extend(paths[i], steps[i]->parameters[0]);
    Thunk* x = arguments.at("x");
    for (size_t i = 0; i < steps.size(); ++i) {
      x = interpreter.delay(
          [&interpreter, x, step = steps[i], named = paths[i]] { return interpreter.apply(*step, {x}, {}, named); });
    }
    return interpreter.force(x);
  };
  return interpreter.make(Function{"Sequential", {"x"}, {}, body, interpreter.blame()});
}

Object computation_node(const Call& call) {
  Interpreter& interpreter = call.interpreter;
  const Scope& settings = interpreter.record(call["r"]);
  if (settings.find("operation") == nullptr) fail("the node needs an operation");
  const std::string type = interpreter.text(interpreter.force(settings.find("operation")));
  if (type == "DynamicAxis") return {interpreter.builder.add_axis(interpreter.origin(call.path).name)};
  Thunk* inputs = settings.find("inputs");
  return add_node(interpreter, type, inputs != nullptr ? inputs : interpreter.ready(interpreter.make(Array{})),
                  settings, call.path);
}

}  // namespace

Object call_native(std::string_view name, const Call& call) {
  static const std::map<std::string_view, Object (*)(const Call&)> table{
      {"Chr", character},
      {"CloneFunction", clone_function},
      {"ComputationNetwork", computation_network},
      {"ComputationNode", computation_node},
      {"Edit", edit_model},
      {"Fail", [](const Call& c) -> Object { fail("{}", shown(c.interpreter, c["what"], "")); }},
      {"Format", [](const Call& c) { return Object{shown(c.interpreter, c["value"], c.text("format"))}; }},
      {"IntDiv", whole_quotient},
      {"IsArray", [](const Call& c) { return Object{c["a"].is<const Array*>()}; }},
      {"IsBool", [](const Call& c) { return Object{c["a"].is<bool>()}; }},
      {"IsDouble", [](const Call& c) { return Object{c["a"].is<double>()}; }},
      {"IsSameObject", is_same_object},
      {"Length", length},
      {"Load", load_model},
      {"Node",
       [](const Call& c) { return member_of_model(c.interpreter, c.interpreter.model(c["model"]), c.text("name")); }},
      {"Print", print},
      {"Replace", replace},
      {"Sequential", sequential},
      {"Substr", substring},
      {"_Flatten", flatten},
  };
  return table.at(name)(call);
}

}  // namespace cntk::bs
