#pragma once

#include <deque>

#include "brainscript/lexer.h"

namespace cntk::bs {

struct Expr {
  enum class Kind {
    number,
    text,
    flag,
    name,
    unary,      ///< `text` is the operator
    binary,     ///< likewise
    choice,     ///< if, then and else
    function,   ///< `parts` are the parameters' names and then the body; `named` are the optional ones
    call,       ///< `parts` are the function and its arguments
    record,     ///< of `named`
    member,     ///< `text` of `parts[0]`
    list,       ///< a : b, or [| a ; b |]
    array,      ///< the first index, the last, and a function of the index
    element,    ///< the array and the index
    construct,  ///< `new`, with the type in `text`
    node,       ///< in the library, @Type (operands, setting=value); the settings include all names in scope
    native,     ///< in the library, the body of a function that is written in C++
  };
  struct Named {
    std::string name;
    const Expr* value;
  };

  Kind kind;
  SourcePlace place;
  /// The member, or named argument, in whose definition it stands.
  std::string key;
  std::string text;
  double number = 0;
  std::vector<const Expr*> parts;
  std::vector<Named> named;

  bool is_built_in() const { return place.source->built_in; }
  /// "file:line: key: message", and the line.
  std::string describe(std::string_view message) const;
};

/// Reads one expression, the value of `key`. It and its parts are kept in `store`.
Expr& parse(const std::vector<Token>& tokens, const std::string& key, std::deque<Expr>& store);

}  // namespace cntk::bs
