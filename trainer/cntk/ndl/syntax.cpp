#include "ndl/syntax.h"

#include <algorithm>
#include <ranges>

#include "base/text.h"
#include "config/syntax.h"
#include "data/formats/lines.h"

namespace cntk::ndl {
namespace {

constexpr std::string_view kMarks = ",;=(){}[]\"\n";

class Parser {
 public:
  explicit Parser(const SourceText& text) : text_(text), rest_(text.chars()) {}

  /// Up to and including `closing`, which is 0 for the end of the text.
  Script statements(char closing) {
    Script script;
    for (skip(" \t\n;,"); !accept(closing); skip(" \t\n;,")) script.push_back(statement());
    return script;
  }

 private:
  SourcePlace here() const { return text_.place_at(text_.chars().size() - std::max<size_t>(rest_.size(), 1)); }
  char peek() const { return rest_.empty() ? '\0' : rest_[0]; }

  [[noreturn]] void reject(std::string_view expected) const {
    const std::string found = rest_.empty()    ? "the end of the file"
                              : peek() == '\n' ? "the end of the line"
                                               : quote(rest_.substr(0, rest_.find('\n')));
    fail_located(here().describe(format("expected {}, found {}", expected, found)));
  }

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void skip(std::string_view letters) { take(rest_.find_first_not_of(letters)); }

  bool accept(char mark) {
    if (peek() != mark) return false;
    take(1);
    return true;
  }

  /// Passes an opening bracket, and gives the one that will close it; 0 if there is none here.
  char open() { return accept('(') ? ')' : accept('[') ? ']' : accept('{') ? '}' : '\0'; }

  /// In a list, a colon ends a word too. Elsewhere it may be part of a path. A word may hold an index, as in a[0].b.
  std::string word(bool in_list = false) {
    const std::string ends = std::string(kMarks) + (in_list ? ":" : "");
    size_t end = rest_.find_first_of(ends);
    while (end < rest_.size() && rest_[end] == '[') {
      const size_t closing = rest_.find_first_not_of("0123456789", end + 1);
      if (closing == std::string_view::npos || rest_[closing] != ']') break;
      end = rest_.find_first_of(ends, closing + 1);
    }
    return std::string(data::trimmed(take(end)));
  }

  /// Whether the bracket here holds statements rather than a list.
  bool at_block() const {
    const size_t mark = rest_.find_first_of(",=(){}[]", 1);
    return (peek() == '[' || peek() == '{') && mark != std::string_view::npos &&
           (rest_[mark] == '=' || rest_[mark] == '(');
  }

  Term term(bool in_list = false) {
    constexpr int kDeepest = 200;
    if (++depth_ > kDeepest) reject("less nesting");
    Term result{Term::Kind::word, here()};
    if (at_block()) {
      result.kind = Term::Kind::block;
      result.statements = statements(open());
    } else if (const char closing = open()) {
      result.kind = Term::Kind::list;
      result.parts = parts(closing, true);
    } else if (accept('"')) {
      result.kind = Term::Kind::text;
      result.text = take(rest_.find_first_of("\"\n"));
      if (!accept('"')) reject("a closing quote");
    } else {
      result.text = word(in_list);
      if (result.text.empty()) reject("a value");
      if (accept('(')) {
        result.kind = Term::Kind::call;
        result.parts = parts(')', false);
      }
    }
    --depth_;
    return result;
  }

  std::vector<Term> parts(char closing, bool in_list) {
    std::vector<Term> all;
    for (skip(" \t\n"); !accept(closing); skip(" \t\n,:")) {
      if (kMarks.find(peek()) != std::string_view::npos &&
          std::string_view("{(\"").find(peek()) == std::string_view::npos)
        reject(format("a value or '{}'", closing));
      Term& part = all.emplace_back(term(in_list));
      if (part.kind != Term::Kind::word || !accept('=')) continue;
      std::string option = std::move(part.text);
      skip(" \t");
      part = term();
      part.option = std::move(option);
    }
    return all;
  }

  Statement statement() {
    Statement result{here(), word()};
    if (result.name.empty()) reject("a name");
    if (accept('(')) {
      result.value = {Term::Kind::call, result.place, result.name, "", parts(')', false)};
      skip(" \t\n");
      if (peek() != '=' && peek() != '{' && peek() != '[') {
        result.name.clear();
        return result;
      }
      result.is_macro = true;
      for (const Term& parameter : result.value.parts) result.parameters.push_back(parameter.text);
      accept('=');
    } else if (!accept('=')) {
      reject(format("'=' after {}", quote(result.name)));
    }
    skip(" \t\n");
    result.value = term();
    return result;
  }

  const SourceText& text_;
  std::string_view rest_;
  int depth_ = 0;
};

const Statement* find_statement(const Script& file, std::string_view name) {
  const auto found =
      std::ranges::find_if(std::views::reverse(file), [&](const Statement& one) { return same_name(one.name, name); });
  return found == file.rend() ? nullptr : &*found;
}

}  // namespace

bool same_name(std::string_view a, std::string_view b) { return lower_case(a) == lower_case(b); }

std::vector<const Term*> Term::operands() const {
  std::vector<const Term*> found;
  for (const Term& part : parts) {
    if (part.option.empty()) found.push_back(&part);
  }
  return found;
}

const Term* Term::find_option(std::string_view name) const {
  const auto found = std::ranges::find_if(parts, [&](const Term& part) { return same_name(part.option, name); });
  return found == parts.end() ? nullptr : &*found;
}

Script parse(const SourceText& text) { return Parser(text).statements('\0'); }

Script read_script(const std::string& path, const Config& config) {
  std::vector<std::string> files;
  return parse(config.with_variables(config::read_once(path, files)));
}

Script sections_of(const Script& file, const std::vector<std::string>& names, const SourcePlace& asked) {
  Script script;
  for (const std::string& name : names) {
    const Statement* section = find_statement(file, name);
    if (section == nullptr) fail_located(asked.describe("there is no section " + quote(name)));
    script.insert(script.end(), section->value.statements.begin(), section->value.statements.end());
  }
  return script;
}

std::vector<std::string> listed_sections(const Script& file, std::string_view key) {
  const Statement* list = find_statement(file, key);
  if (list == nullptr) return {};
  std::vector<std::string> names;
  for (const Term& part : list->value.parts) names.push_back(part.text);
  for (std::string_view rest = list->value.text; !rest.empty();) {
    const size_t end = std::min(rest.find(':'), rest.size());
    names.emplace_back(data::trimmed(rest.substr(0, end)));
    rest.remove_prefix(std::min(end + 1, rest.size()));
  }
  return names;
}

}  // namespace cntk::ndl
