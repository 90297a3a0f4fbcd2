#include "brainscript/lexer.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/ascii.h"
#include "base/file_system.h"
#include "base/text.h"
#include "brainscript/library.h"

namespace cntk::bs {
namespace {

constexpr auto kKeywords =
    std::to_array<std::string_view>({"array", "else", "false", "if", "include", "new", "then", "true"});
constexpr auto kPairs = std::to_array<std::string_view>(
    {"[|", "|]", "**", ".*", "||", "&&", "<<", ">>", "==", ">=", "!=", "<=", "=>", ".."});
constexpr std::string_view kSingles = "=;,[](){}+-*/%!<>:.";

using ascii::is_digit;

bool is_name_letter(char letter) { return ascii::is_letter_or_digit(letter) || letter == '_'; }

class Lexer {
 public:
  explicit Lexer(const SourceText& text) : text_(text), rest_(text.chars()) {}

  Token next() {
    skip_space();
    const SourcePlace place = here();
    if (rest_.empty()) return {Token::Kind::end, "", place};
    if (is_digit(rest_[0]) || (rest_[0] == '.' && rest_.size() > 1 && is_digit(rest_[1]))) return number();
    if (rest_[0] == '"' || rest_[0] == '\'') {
      const std::string_view closing = take(1);
      return {Token::Kind::text, std::string(take_until(closing, place)), place};
    }
    if (is_name_letter(rest_[0])) {
      const std::string word(take(std::ranges::find_if_not(rest_, is_name_letter) - rest_.begin()));
      const bool is_keyword = std::ranges::count(kKeywords, word) != 0 || (word == "native" && place.source->built_in);
      return {is_keyword ? Token::Kind::mark : Token::Kind::name, word, place};
    }
    if (std::ranges::count(kPairs, rest_.substr(0, 2)) != 0) return {Token::Kind::mark, std::string(take(2)), place};
    if (kSingles.find(rest_[0]) != std::string_view::npos || (rest_[0] == '@' && place.source->built_in))
      return {Token::Kind::mark, std::string(take(1)), place};
    reject(place, format("{} has no meaning in BrainScript{}", quote(rest_.substr(0, rest_.find_first_of(" \t\n"))),
                         rest_[0] == '$' ? "; $variables$ are replaced only in the config itself" : ""));
  }

 private:
  [[noreturn]] static void reject(const SourcePlace& place, const std::string& message) {
    fail_located(place.describe(message));
  }

  SourcePlace here() const { return text_.place_at(text_.chars().size() - std::max<size_t>(rest_.size(), 1)); }

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view take_until(std::string_view closing, const SourcePlace& opened) {
    const size_t end = rest_.find(closing);
    if (end == std::string_view::npos) reject(opened, format("the closing {} is missing", closing));
    return take(end + closing.size()).substr(0, end);
  }

  void skip_space() {
    while (true) {
      take(rest_.find_first_not_of(" \t\n"));
      if (rest_.starts_with('#') || rest_.starts_with("//")) {
        take(rest_.find('\n'));
      } else if (rest_.starts_with("/*")) {
        const SourcePlace opened = here();
        take(2);
        take_until("*/", opened);
      } else {
        return;
      }
    }
  }

  Token number() {
    Token token{Token::Kind::number, "", here()};
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), token.number);
    const size_t length = end - rest_.data();
    token.text = take(rest_.substr(length - 1).starts_with("..") ? length - 1 : length);
    if (error != std::errc{}) reject(token.place, format("the number {} is out of range", token.text));
    return token;
  }

  const SourceText& text_;
  std::string_view rest_;
};

SourceText included(const Token& name, const std::vector<std::string>& config_folders) {
  if (name.kind != Token::Kind::text) fail("expected a file's name in quotes after include");
  if (name.place.source->built_in) return library_source(name.text);
  const std::string path = portable_path(name.text);
  const std::string file = file_name_of(path);
  // Every script has the standard library already.
  if (lower_case(file) == "cntk.core.bs") return {};
  std::vector<std::string> folders{".", folder_of(name.place)};
  folders.insert(folders.end(), config_folders.begin(), config_folders.end());
  std::string found = find_file(path, folders);
  if (found.empty()) found = find_file(file, {folders.begin() + 1, folders.end()});
  if (found.empty()) fail("there is no file {} to include", quote(path));
  return SourceText::read(found);
}

/// Appends all but the end, which it returns.
Token append_tokens(const SourceText& text, const std::vector<std::string>& folders, int depth,
                    std::vector<Token>& tokens) {
  Lexer lexer(text);
  Token token = lexer.next();
  for (; token.kind != Token::Kind::end; token = lexer.next()) {
    if (!token.is("include")) {
      tokens.push_back(std::move(token));
      continue;
    }
    const Token name = lexer.next();
    located(token.place, [&] {
      constexpr int kDeepestInclude = 50;
      if (depth > kDeepestInclude) fail("{} includes itself", quote(name.text));
      append_tokens(included(name, folders), folders, depth + 1, tokens);
    });
  }
  return token;
}

}  // namespace

std::vector<Token> tokenize(const SourceText& text, const std::vector<std::string>& folders) {
  std::vector<Token> tokens;
  Token end = append_tokens(text, folders, 0, tokens);
  tokens.push_back(std::move(end));
  return tokens;
}

SourceText library_source(const std::string& name) {
  return SourceText::of(library_text(name), {.name = name, .built_in = true});
}

}  // namespace cntk::bs
