#include "brainscript/parser.h"

#include <algorithm>
#include <map>

#include "base/text.h"

namespace cntk::bs {
namespace {

using Kind = Expr::Kind;

constexpr int kListPrecedence = 1;
constexpr int kUnaryPrecedence = 8;

/// 0 if the token is no binary operator. All of them group from the left.
int precedence_of(const Token& token) {
  static const std::map<std::string_view, int> table{{":", kListPrecedence},
                                                     {">>", 2},
                                                     {"<<", 2},
                                                     {"||", 3},
                                                     {"&&", 4},
                                                     {"==", 5},
                                                     {"!=", 5},
                                                     {"<", 5},
                                                     {"<=", 5},
                                                     {">", 5},
                                                     {">=", 5},
                                                     {"+", 6},
                                                     {"-", 6},
                                                     {"*", 7},
                                                     {"/", 7},
                                                     {".*", 7},
                                                     {"**", 7},
                                                     {"%", 7}};
  const auto found = table.find(token.text);
  return token.kind == Token::Kind::mark && found != table.end() ? found->second : 0;
}

class Parser {
 public:
  Parser(const std::vector<Token>& tokens, std::string key, std::deque<Expr>& store)
      : token_(tokens.data()), key_(std::move(key)), store_(store) {}

  Expr& whole() {
    Expr& result = *expression();
    if (token_->kind != Token::Kind::end) reject("the end of the script");
    return result;
  }

 private:
  [[noreturn]] void reject_at(const Token& token, const std::string& message) const {
    fail_located(token.place.describe(format("{}: {}", key_, message)));
  }

  [[noreturn]] void reject(std::string_view expected) const {
    const std::string found = token_->kind == Token::Kind::end ? "the end of the script" : quote(token_->text);
    reject_at(*token_, format("expected {}, found {}", expected, found));
  }

  bool accept(std::string_view mark) {
    if (!token_->is(mark)) return false;
    ++token_;
    return true;
  }

  void expect(std::string_view mark) {
    if (!accept(mark)) reject(quote(mark));
  }

  bool at_name_before(std::string_view mark) const { return token_->kind == Token::Kind::name && token_[1].is(mark); }

  /// The bracket that closes the one here, which is passed; empty if neither of the two is here.
  std::string_view open(std::string_view other) {
    if (accept("{")) return "}";
    if (!accept(other)) return {};
    return other == "(" ? ")" : "]";
  }

  Expr* make(Kind kind, const Token& token, std::vector<const Expr*> parts = {}) {
    return &store_.emplace_back(Expr{kind, token.place, key_, token.text, token.number, std::move(parts)});
  }

  Expr* name(Kind kind = Kind::name) {
    if (token_->kind != Token::Kind::name) reject("a name");
    return make(kind, *token_++);
  }

  Expr* expression(int weakest = kListPrecedence) {
    constexpr int kDeepest = 2000;
    if (++depth_ > kDeepest) reject_at(*token_, "this expression is nested too deeply");
    Expr* left = with_suffixes(operand());
    while (precedence_of(*token_) >= weakest) {
      const Token& mark = *token_++;
      const Expr* right = expression(precedence_of(mark) + 1);
      if (mark.is(":") && left->kind == Kind::list) {
        left->parts.push_back(right);
      } else {
        left = make(mark.is(":") ? Kind::list : Kind::binary, mark, {left, right});
      }
    }
    --depth_;
    return left;
  }

  Expr* with_suffixes(Expr* left) {
    while (true) {
      const Token& mark = *token_;
      const Expr* inner = left;
      if (accept(".")) {
        left = name(Kind::member);
        left->parts = {inner};
      } else if (accept("[")) {
        left = make(Kind::element, mark, {inner, expression()});
        expect("]");
      } else if (const std::string_view closing = open("("); !closing.empty()) {
        left = make(Kind::call, mark, {inner});
        if (inner->kind == Kind::name || inner->kind == Kind::member) left->place = inner->place;
        arguments(*left, closing);
      } else {
        return left;
      }
    }
  }

  Expr* operand() {
    const Token& first = *token_;
    if (at_name_before("=>")) {
      const Expr* parameter = name();
      expect("=>");
      return make(Kind::function, first, {parameter, expression()});
    }
    if (first.kind == Token::Kind::name) return name();
    if (first.kind == Token::Kind::number) return make(Kind::number, *token_++);
    if (first.kind == Token::Kind::text) return make(Kind::text, *token_++);
    if (accept("true") || accept("false")) return make(Kind::flag, first);
    if (accept("native")) return make(Kind::native, first);
    if (accept("-") || accept("+") || accept("!")) return make(Kind::unary, first, {expression(kUnaryPrecedence)});
    if (accept("if")) return make(Kind::choice, first, {before("then"), before("else"), expression()});
    if (accept("(")) return before(")");
    if (accept("[|")) return bracketed_list(first);
    if (accept("array")) {
      expect("[");
      Expr* array = make(Kind::array, first, {before(".."), before("]")});
      expect("(");
      array->parts.push_back(before(")"));
      return array;
    }
    if (accept("new")) {
      Expr* construct = name(Kind::construct);
      construct->parts = {token_->kind == Token::Kind::name ? name() : record()};
      return construct;
    }
    if (accept("@")) {
      Expr* node = name(Kind::node);
      arguments(*node, open("("));
      return node;
    }
    if (!first.is("{") && !first.is("[")) reject("a value");
    return record();
  }

  Expr* before(std::string_view mark) {
    Expr* result = expression();
    expect(mark);
    return result;
  }

  Expr* bracketed_list(const Token& first) {
    Expr* list = make(Kind::list, first);
    while (!accept("|]")) {
      if (!list->parts.empty()) expect(";");
      list->parts.push_back(expression());
    }
    return list;
  }

  void add_named(Expr& owner, const Token& token, const Expr* value) const {
    const auto earlier = std::ranges::find(owner.named, token.text, &Expr::Named::name);
    if (earlier != owner.named.end())
      reject_at(token, format("{} is already defined at {}", quote(token.text), earlier->value->place.name()));
    owner.named.push_back({token.text, value});
  }

  void arguments(Expr& owner, std::string_view closing) {
    for (bool first = true; !accept(closing); first = false) {
      if (!first && !accept(",")) reject(format("',' or {}", quote(closing)));
      if (!at_name_before("=")) {
        owner.parts.push_back(owner.kind == Kind::function ? name() : expression());
        continue;
      }
      const Token& token = *token_;
      token_ += 2;
      const std::string outer = std::exchange(key_, token.text);
      add_named(owner, token, expression());
      key_ = outer;
    }
  }

  Expr* record() {
    Expr* result = make(Kind::record, *token_);
    const std::string_view closing = open("[");
    if (closing.empty()) reject("a record in { }");
    const std::string outer = key_;
    while (!accept(closing)) {
      if (accept(";")) continue;
      if (token_->kind != Token::Kind::name) reject(format("a member's name or {}", quote(closing)));
      const Token& token = *token_++;
      key_ = token.text;
      add_named(*result, token, definition(token));
    }
    key_ = outer;
    return result;
  }

  /// What follows a member's name: perhaps [index : first .. last], perhaps parameters, and then = and the value.
  const Expr* definition(const Token& token) {
    if (accept("[")) {
      const Expr* index = name();
      expect(":");
      Expr* array = make(Kind::array, token, {before(".."), before("]")});
      array->parts.push_back(make(Kind::function, token, {index, definition(token)}));
      return array;
    }
    const std::string_view closing = open("(");
    Expr* function = closing.empty() ? nullptr : make(Kind::function, token);
    if (function != nullptr) arguments(*function, closing);
    expect("=");
    if (function == nullptr) return expression();
    function->parts.push_back(expression());
    return function;
  }

  const Token* token_;
  std::string key_;
  std::deque<Expr>& store_;
  int depth_ = 0;
};

}  // namespace

std::string Expr::describe(std::string_view message) const { return place.describe(format("{}: {}", key, message)); }

Expr& parse(const std::vector<Token>& tokens, const std::string& key, std::deque<Expr>& store) {
  return Parser(tokens, key, store).whole();
}

}  // namespace cntk::bs
