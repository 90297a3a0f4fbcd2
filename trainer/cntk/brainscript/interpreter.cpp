#include "brainscript/interpreter.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "brainscript/natives.h"
#include "brainscript/networks.h"
#include "brainscript/nodes.h"
#include "brainscript/operators.h"

namespace cntk::bs {
namespace {

using Kind = Expr::Kind;

constexpr int kDeepest = 100'000;
constexpr size_t kMostValues = 1'000'000;

std::vector<std::string> names_in(const Members& members) {
  std::vector<std::string> names;
  for (const auto& [name, thunk] : members) {
    if (!name.starts_with('_')) names.emplace_back(name);
  }
  return names;
}

std::string signature_of(const Function& function) {
  return format("{} ({})", function.name, join({function.parameters.begin(), function.parameters.end()}));
}

}  // namespace

Thunk* Scope::find(std::string_view name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->parent) {
    if (const auto found = scope->members.find(name); found != scope->members.end()) return found->second;
  }
  return nullptr;
}

Expr& Interpreter::read(const SourceText& text, const std::string& key) {
  return parse(tokenize(text, folders), key, expressions_);
}

void Interpreter::descend() {
  if (++depth_ > kDeepest) fail("this recursion does not end; it is {} levels deep", kDeepest);
}

Thunk* Interpreter::delay(std::function<Object()> compute) {
  if (thunks_.size() >= kMostValues) fail("the script does not end; it has made {} values", kMostValues);
  return &thunks_.emplace_back(std::move(compute), blame_);
}

Thunk* Interpreter::delay(const Expr& expr, const Scope* scope, const Path* path) {
  Thunk* thunk = delay([this, &expr, scope, path] { return evaluate(expr, scope, path); });
  thunk->definition = &expr;
  thunk->serial = thunks_.size();
  return thunk;
}

Thunk* Interpreter::ready(Object value) {
  Thunk* thunk = delay({});
  thunk->value = std::move(value);
  return thunk;
}

const Object& Interpreter::force(Thunk* thunk, std::string_view name) {
  if (thunk->value) return *thunk->value;
  if (std::exchange(thunk->running, true))
    fail("{} is defined in terms of itself; a recurrence must go through PastValue or FutureValue", name);
  return thunk->value.emplace(on_behalf_of(thunk->blame, thunk->compute));
}

const Path* Interpreter::extend(const Path* path, std::string_view name, std::optional<int64_t> index) {
  constexpr size_t kMostSteps = 10 * kMostValues;
  if (paths_.size() + scopes_.size() >= kMostSteps) fail("the script does not end; it has taken {} steps", kMostSteps);
  return &paths_.emplace_back(path, name, index, path == nullptr ? 1 : path->depth + 1);
}

Origin Interpreter::origin(const Path* path) const {
  // Otherwise the names of a very deep network would take space in proportion to the square of its depth.
  constexpr int kLongestPath = 1000;
  Origin result{.place = blame_ == nullptr ? SourcePlace{} : blame_->place};
  if (path != nullptr && path->depth > kLongestPath) {
    result.name = format("{}.{}", path->name, paths_.size());
    return result;
  }
  std::vector<const Path*> steps;
  for (; path != nullptr; path = path->parent) steps.push_back(path);
  std::ranges::reverse(steps);
  for (const Path* step : steps) {
    if (!result.name.empty() && !step->name.empty()) result.name += '.';
    result.name += step->name;
    if (const std::optional<int64_t> index = step->index) result.name += format("[{}]", *index);
  }
  return result;
}

std::string Interpreter::describe(const Object& object) const {
  if (object.is<double>()) return format("the number {}", number(object));
  if (object.is<bool>()) return flag(object) ? "true" : "false";
  if (object.is<std::string>()) return "the text " + quote(text(object));
  if (object.is<NodeId>()) return "the node " + quote(builder.node(node(object)).shown_name());
  if (object.is<const Array*>()) return format("an array of {}", array(object).elements.size());
  if (object.is<const Function*>()) return "the function " + signature_of(function(object));
  return object.is<const Scope*>() ? "a record" : "a network";
}

void Interpreter::reject(const Object& found, std::string_view expected) const {
  const Expr* written = found.written;
  std::string source;
  if (written != nullptr && blame_ != nullptr && written->place.name() != blame_->place.name()) {
    source = format(" ({}, at {})", written->key, written->place.name());
  } else if (written != nullptr && blame_ != nullptr && written->key != blame_->key) {
    source = format(" ({})", written->key);
  }
  fail("expected {}, found {}{}", expected, describe(found), source);
}

int64_t Interpreter::integer(const Object& object) const {
  constexpr double kLargestExact = 1LL << 53;
  const auto value = as<double>(object, "a whole number");
  if (value != std::floor(value) || std::abs(value) > kLargestExact) reject(object, "a whole number");
  return static_cast<int64_t>(value);
}

std::vector<Object> Interpreter::flattened(const Object& object) {
  if (!object.is<const Array*>()) return {object};
  return on_behalf_of(blame_, [&] {
    std::vector<Object> all;
    for (Thunk* element : array(object).elements) {
      std::ranges::move(flattened(force(element)), std::back_inserter(all));
      if (all.size() > kMostValues) fail("an array can have at most {} elements", kMostValues);
    }
    return all;
  });
}

Object Interpreter::apply(const Function& function, const std::vector<Thunk*>& positional, const Members& named,
                          const Path* path) {
  if (positional.size() != function.parameters.size()) {
    fail("{} takes {} argument{} without a name, not {}", signature_of(function), function.parameters.size(),
         function.parameters.size() == 1 ? "" : "s", positional.size());
  }
  Members arguments = function.defaults;
  Thunk* tag = nullptr;
  for (const auto& [name, thunk] : named) {
    if (arguments.contains(name)) {
      arguments[name] = thunk;
    } else if (function.built_in && name == "tag") {
      tag = thunk;
    } else if (!function.built_in || name != "precision") {
      fail("{} has no optional parameter {}{}", signature_of(function), quote(name),
           arguments.empty() ? "" : "; the nearest are " + nearest_names(name, names_in(arguments)));
    }
  }
  for (size_t i = 0; i < positional.size(); ++i) arguments[function.parameters[i]] = positional[i];
  Object result = on_behalf_of(function.blame != nullptr ? function.blame : blame_,
                               [&] { return function.body(std::move(arguments), path); });
  if (tag != nullptr) add_tags(*this, result, force(tag));
  return result;
}

Object Interpreter::evaluate(const Expr& expr, const Scope* scope, const Path* path) {
  Object result = on_behalf_of(expr.is_built_in() ? blame_ : &expr, [&] { return evaluate_here(expr, scope, path); });
  if (result.written == nullptr && !expr.is_built_in()) result.written = &expr;
  return result;
}

Object Interpreter::evaluate_here(const Expr& expr, const Scope* scope, const Path* path) {
  switch (expr.kind) {
    case Kind::number:
      return {expr.number};
    case Kind::text:
      return {expr.text};
    case Kind::flag:
      return {expr.text == "true"};
    case Kind::name:
      return look_up(expr.text, scope, false);
    case Kind::unary:
      return evaluate_unary(*this, expr, scope, path);
    case Kind::binary:
      return evaluate_binary(*this, expr, scope, path);
    case Kind::choice:
      return choose(expr, scope, path);
    case Kind::function:
      return close_over(expr, scope, path);
    case Kind::call:
      return call(expr, scope, path);
    case Kind::record:
      return make_record(expr, scope, path);
    case Kind::member:
      return member(expr, scope, path);
    case Kind::list:
      return make_list(expr, scope, path);
    case Kind::array:
      return make_array(expr, scope, path);
    case Kind::element:
      return element(expr, scope, path);
    case Kind::construct:
      return construct(expr, scope, path);
    case Kind::node:
      return primitive(expr, scope, path);
    case Kind::native:
      break;
  }
  return call_native(expr.key, {*this, *scope, path});
}

/// As in CNTK, even the member of a record may come from the scopes around it.
Object Interpreter::look_up(const std::string& name, const Scope* scope, bool is_member) {
  if (Thunk* found = scope->find(name)) return force(found, name);
  std::vector<std::string> known;
  for (; scope != nullptr; scope = is_member ? nullptr : scope->parent)
    std::ranges::move(names_in(scope->members), std::back_inserter(known));
  fail("{} {}{}", is_member ? "the record has no member" : "nothing is called", quote(name),
       known.empty() ? "" : "; the nearest names are " + nearest_names(name, known));
}

Object Interpreter::choose(const Expr& expr, const Scope* scope, const Path* path) {
  const Object condition = evaluate(*expr.parts[0], scope, extend(path, "if"));
  if (!condition.is<NodeId>()) return evaluate(*expr.parts[flag(condition) ? 1 : 2], scope, path);
  return add_operation(*this, "Select",
                       {condition, evaluate(*expr.parts[1], scope, extend(path, "then")),
                        evaluate(*expr.parts[2], scope, extend(path, "else"))},
                       path);
}

Members Interpreter::delay_named(const Expr& expr, const Scope* scope, const Path* path) {
  Members members;
  for (const auto& [name, value] : expr.named) members[name] = delay(*value, scope, extend(path, name));
  return members;
}

Object Interpreter::close_over(const Expr& expr, const Scope* scope, const Path* path) {
  Function closure{expr.key, {}, delay_named(expr, scope, path), {}, blame_, expr.is_built_in()};
  for (size_t i = 0; i + 1 < expr.parts.size(); ++i) closure.parameters.push_back(expr.parts[i]->text);
  closure.body = [this, &expr, scope](Members arguments, const Path* caller) {
    return evaluate(*expr.parts.back(), &scopes_.emplace_back(scope, std::move(arguments)), caller);
  };
  return make(std::move(closure));
}

Object Interpreter::call(const Expr& expr, const Scope* scope, const Path* path) {
  const Function& callee = function(evaluate(*expr.parts[0], scope, path));
  std::vector<Thunk*> positional;
  for (size_t i = 1; i < expr.parts.size(); ++i) {
    const std::string_view name = i <= callee.parameters.size() ? callee.parameters[i - 1] : "";
    positional.push_back(delay(*expr.parts[i], scope, extend(path, name)));
  }
  return apply(callee, positional, delay_named(expr, scope, path), path);
}

Object Interpreter::make_record(const Expr& expr, const Scope* scope, const Path* path) {
  Scope& inner = scopes_.emplace_back(scope);
  inner.members = delay_named(expr, &inner, path);
  return {&inner};
}

Object Interpreter::member(const Expr& expr, const Scope* scope, const Path* path) {
  const Object owner = evaluate(*expr.parts[0], scope, path);
  if (owner.is<NodeId>()) return member_of_node(*this, node(owner), expr.text);
  if (owner.is<const Model*>()) return member_of_model(*this, model(owner), expr.text);
  return look_up(expr.text, &record(owner), true);
}

Object Interpreter::make_list(const Expr& expr, const Scope* scope, const Path* path) {
  Array list;
  for (const Expr* part : expr.parts)
    list.elements.push_back(delay(*part, scope, extend(path, "", std::ssize(list.elements))));
  return make(std::move(list));
}

Object Interpreter::make_array(const Expr& expr, const Scope* scope, const Path* path) {
  Array made{integer(evaluate(*expr.parts[0], scope, path))};
  const int64_t last = integer(evaluate(*expr.parts[1], scope, path));
  if (last - made.first >= static_cast<int64_t>(kMostValues))
    fail("an array can have at most {} elements", kMostValues);
  const Function* maker = &function(evaluate(*expr.parts[2], scope, extend(nullptr, "_lambda")));
  for (int64_t index = made.first; index <= last; ++index) {
    made.elements.push_back(delay([this, maker, index, path] {
      return apply(*maker, {ready({static_cast<double>(index)})}, {}, extend(path, "", index));
    }));
  }
  return make(std::move(made));
}

Object Interpreter::element(const Expr& expr, const Scope* scope, const Path* path) {
  const Array& whole = array(evaluate(*expr.parts[0], scope, extend(path, "_vector")));
  const int64_t index = integer(evaluate(*expr.parts[1], scope, path));
  if (index < whole.first || index >= whole.first + std::ssize(whole.elements))
    fail("the index {} is outside {}..{}", index, whole.first, whole.first + std::ssize(whole.elements) - 1);
  return force(whole.elements[index - whole.first], "an element");
}

/// Each type is a function of the library's record _Types. The names of a network's nodes begin afresh.
Object Interpreter::construct(const Expr& expr, const Scope* scope, const Path* path) {
  const Members& types = record(look_up("_Types", scope, false)).members;
  const auto type = types.find(expr.text);
  if (type == types.end()) {
    refuse("new {} is not supported; the nearest types are {}", expr.text, nearest_names(expr.text, names_in(types)));
  }
  const Path* inner = expr.text.starts_with("ComputationNetwork") ? nullptr : path;
  return apply(function(force(type->second)), {delay(*expr.parts[0], scope, inner)}, {}, path);
}

Object Interpreter::primitive(const Expr& expr, const Scope* scope, const Path* path) {
  const Scope& settings = scopes_.emplace_back(scope, delay_named(expr, scope, path));
  return add_node(*this, expr.text, ready(make_list(expr, scope, path)), settings, path);
}

}  // namespace cntk::bs
