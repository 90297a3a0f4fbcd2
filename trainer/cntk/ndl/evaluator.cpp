#include "ndl/evaluator.h"

#include <algorithm>

#include "base/text.h"
#include "data/formats/lines.h"

namespace cntk::ndl {
namespace {

/// "criterion" for criterionNodes, and so on; empty for any other name.
std::string tag_listed_by(std::string_view name) {
  for (const std::string_view tag : {"feature", "label", "criterion", "criteria", "eval", "evaluation", "output"}) {
    if (same_name(name, format("{}Nodes", tag))) return std::string(tag);
  }
  return {};
}

}  // namespace

class Evaluator::CallArguments : public Arguments {
 public:
  CallArguments(Evaluator& evaluator, Frame& frame) : evaluator_(evaluator), frame_(frame) {}

  bool is_node(const Term& argument) const override { return std::holds_alternative<int>(value_of(argument).held); }

  std::vector<std::string> constants(const Term& argument) const override {
    const Result value = value_of(argument);
    const auto* list = std::get_if<std::vector<Result>>(&value.held);
    std::vector<std::string> texts;
    for (const Result& element : list != nullptr ? *list : std::vector{value}) {
      if (!std::holds_alternative<std::string>(element.held))
        fail("expected a constant, but {} is not", quote(argument.text));
      texts.push_back(std::get<std::string>(element.held));
    }
    return texts;
  }

  std::function<std::vector<int>()> nodes(std::vector<const Term*> arguments) const override {
    return [&evaluator = evaluator_, &frame = frame_, arguments] {
      std::vector<int> found;
      for (const Term* argument : arguments) found.push_back(evaluator.node_of(*argument, frame));
      return found;
    };
  }

  void warn(const Term& argument, const std::string& message) const override {
    const std::string warning = "WARNING: " + argument.place.describe(message);
    if (std::ranges::count(evaluator_.warnings_, warning) == 0) evaluator_.warnings_.push_back(warning);
  }

 private:
  Result value_of(const Term& argument) const { return evaluator_.plain(evaluator_.evaluate(argument, frame_, "")); }

  Evaluator& evaluator_;
  Frame& frame_;
};

/// An error inside a macro leads with the call, and then names the macro's own line.
template <class Work>
auto Evaluator::located_in(const Frame& frame, const SourcePlace& place, const Work& work) {
  if (frame.caller == nullptr) return located(place, work);
  return located(frame.caller->place, [&] {
    try {
      return work();
    } catch (const LocatedError&) {
      throw;
    } catch (Error& error) {
      error.add_context(format("in {}, at {}", frame.caller->text, place.name()));
      throw;
    }
  });
}

void Evaluator::define_macros(const Script& script) {
  for (const Statement& statement : scripts_.emplace_back(script)) {
    if (statement.is_macro) macros_[lower_case(statement.name)] = &statement;
  }
}

void Evaluator::declare(const Script& script, Frame& frame) {
  std::map<std::string, const Statement*> defined;
  for (const Statement& statement : script) {
    if (statement.is_macro) continue;
    located(statement.place, [&] {
      if (statement.name.empty()) fail("expected a name and = before this call, or a macro's body after it");
      const auto [earlier, is_new] = defined.emplace(lower_case(statement.name), &statement);
      if (!is_new) fail("{} is already defined at {}", quote(statement.name), earlier->second->place.name());
    });
    Symbol& symbol =
        frame.symbols[lower_case(statement.name)] = {&statement.value, &frame, frame.prefix + statement.name};
    frame.result = &symbol;
  }
  // As in CNTK, `b = a` renames a's node.
  for (const Statement& statement : script) {
    const std::string other = lower_case(statement.value.text);
    if (!statement.is_macro && statement.value.kind == Term::Kind::word && defined.contains(other))
      frame.symbols.at(other).node_name = frame.prefix + statement.name;
  }
}

std::vector<int> Evaluator::run(const Script& script) {
  define_macros(script);
  const Script& kept = scripts_.back();
  Frame& top = frames_.front();
  declare(kept, top);
  for (const Statement& statement : kept) {
    if (!statement.is_macro) force(top.symbols.at(lower_case(statement.name)));
  }
  for (const Statement& statement : kept) located(statement.place, [&] { tag_list(statement); });
  std::vector<int> nodes = std::exchange(tagged_, {});
  // Connecting a delay may make more.
  while (!made_.empty()) {
    for (const int node : std::exchange(made_, {})) builder_.connect(nodes.emplace_back(node));
  }
  return nodes;
}

void Evaluator::tag_list(const Statement& statement) {
  const std::string group = tag_listed_by(statement.name);
  if (group.empty() || statement.is_macro) return;
  const bool is_list = statement.value.kind == Term::Kind::list;
  const Result value = force(frames_.front().symbols.at(lower_case(statement.name)));
  for (size_t i = 0; i < (is_list ? statement.value.parts.size() : 1); ++i) {
    const Result node = plain(is_list ? std::get<std::vector<Result>>(value.held)[i] : value);
    if (!std::holds_alternative<int>(node.held))
      fail("{} is not a node", quote((is_list ? statement.value.parts[i] : statement.value).text));
    tag(std::get<int>(node.held), group);
  }
}

void Evaluator::tag(int node, const std::string& group) {
  const std::string lowered = lower_case(group);
  if (lowered == "multiseq") return;
  builder_.tag(node, lowered.starts_with("eval") ? "evaluation" : lowered);
  tagged_.push_back(node);
}

Evaluator::Result Evaluator::force(Symbol& symbol) {
  if (symbol.result) return *symbol.result;
  if (std::exchange(symbol.running, true))
    fail("{} is defined in terms of itself; a recurrence must go through PastValue or FutureValue",
         quote(symbol.node_name));
  return symbol.result.emplace(evaluate(*symbol.term, *symbol.scope, symbol.node_name));
}

/// A macro's call stands for its result.
Evaluator::Result Evaluator::plain(Result result) {
  while (std::holds_alternative<Frame*>(result.held)) result = force(*std::get<Frame*>(result.held)->result);
  return result;
}

std::optional<Evaluator::Result> Evaluator::look_up(const std::string& name, Frame& frame) {
  const std::string lowered = lower_case(name);
  if (const auto found = frame.symbols.find(lowered); found != frame.symbols.end()) return force(found->second);
  for (size_t dot = lowered.find('.'); dot != std::string::npos; dot = lowered.find('.', dot + 1)) {
    const auto owner = frame.symbols.find(lowered.substr(0, dot));
    if (owner == frame.symbols.end()) continue;
    const Result call = force(owner->second);
    if (std::holds_alternative<Frame*>(call.held)) return look_up(name.substr(dot + 1), *std::get<Frame*>(call.held));
  }
  return std::nullopt;
}

/// A word that names nothing is a constant, such as the `gaussian` of init=gaussian.
Evaluator::Result Evaluator::evaluate(const Term& term, Frame& frame, const std::string& name) {
  constexpr int kDeepest = 1000;
  return located_in(frame, term.place, [&]() -> Result {
    if (++depth_ > kDeepest) fail("this recursion does not end; it is {} levels deep", kDeepest);
    Result result{term.text};
    if (term.kind == Term::Kind::block) fail("this section is not one that run or load names");
    if (term.kind == Term::Kind::call) result = call(term, frame, name.empty() ? unnamed(frame) : name);
    if (term.kind == Term::Kind::list) {
      auto& list = result.held.emplace<std::vector<Result>>();
      for (const Term& part : term.parts) list.push_back(plain(evaluate(part, frame, "")));
      // Lists of lists could double in size with each line.
      const auto is_list = [](const Result& part) { return std::holds_alternative<std::vector<Result>>(part.held); };
      if (std::ranges::any_of(list, is_list)) fail("a list can't hold another list");
    }
    if (term.kind == Term::Kind::word && !data::parse_number(term.text)) {
      std::optional<Result> found = look_up(term.text, frame);
      if (!found) found = look_up(term.text, frames_.front());
      const std::optional<int> node = !found && outside_ ? outside_(term.text) : std::nullopt;
      result = found ? *found : node ? Result{*node} : result;
    }
    --depth_;
    return result;
  });
}

int Evaluator::node_of(const Term& term, Frame& frame) {
  const Result value = plain(evaluate(term, frame, ""));
  if (std::holds_alternative<int>(value.held)) return std::get<int>(value.held);
  return located_in(frame, term.place, [&] {
    const auto* text = std::get_if<std::string>(&value.held);
    if (text == nullptr) fail("expected a node, found a list");
    if (const std::optional<double> number = data::parse_number(*text))
      return made_.emplace_back(builder_.add_constant({unnamed(frame), place_of(term, frame)}, *number));
    std::vector<std::string> names;
    for (const int node : made_) names.push_back(builder_.node(node).name);
    fail("there is no node {}{}", quote(*text),
         names.empty() ? "" : "; the nearest names are " + nearest_names(*text, names));
  });
}

Evaluator::Result Evaluator::call(const Term& term, Frame& frame, const std::string& name) {
  const auto macro = macros_.find(lower_case(term.text));
  const Result result = macro != macros_.end()
                            ? call_macro(*macro->second, term, frame, name)
                            : Result{made_.emplace_back(call_function(builder_, {name, place_of(term, frame)}, term,
                                                                      CallArguments(*this, frame)))};
  for (const Term& part : term.parts) {
    if (!same_name(part.option, "tag")) continue;
    const Result node = plain(result);
    if (!std::holds_alternative<int>(node.held)) fail("only a node can be tagged");
    tag(std::get<int>(node.held), part.text);
  }
  return result;
}

/// The result is the statement that has the macro's name, or else the last.
Evaluator::Result Evaluator::call_macro(const Statement& macro, const Term& call, Frame& frame,
                                        const std::string& name) {
  constexpr size_t kMostCalls = 100'000;
  if (frames_.size() > kMostCalls) fail("the macros do not end; they have been called {} times", kMostCalls);
  const std::vector<const Term*> operands = call.operands();
  if (operands.size() != macro.parameters.size())
    fail("{} ({}) takes {} operands, not {}", macro.name, join(macro.parameters), macro.parameters.size(),
         operands.size());
  Frame& inner = frames_.emplace_back(name + ".");
  inner.caller = frame.caller != nullptr ? frame.caller : &call;
  for (size_t i = 0; i < operands.size(); ++i) inner.symbols[lower_case(macro.parameters[i])] = {operands[i], &frame};
  if (macro.value.kind == Term::Kind::block) {
    declare(macro.value.statements, inner);
    const auto own = inner.symbols.find(lower_case(macro.name));
    if (own != inner.symbols.end() && own->second.scope == &inner) inner.result = &own->second;
  } else {
    inner.result = &(inner.symbols[""] = {&macro.value, &inner, name});
  }
  for (const Term& part : call.parts) {
    if (!part.option.empty()) inner.symbols[lower_case(part.option)] = {&part, &frame};
  }
  for (const Statement& statement : macro.value.statements) {
    if (statement.is_macro) fail("a macro can't be defined inside another");
    force(inner.symbols.at(lower_case(statement.name)));
  }
  force(*inner.result);
  return {&inner};
}

}  // namespace cntk::ndl
