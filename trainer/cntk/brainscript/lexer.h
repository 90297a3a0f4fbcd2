#pragma once

#include "config/source.h"

namespace cntk::bs {

struct Token {
  /// A mark is a keyword or punctuation.
  enum class Kind { number, text, name, mark, end };

  Kind kind;
  std::string text;
  SourcePlace place;
  double number = 0;

  bool is(std::string_view mark) const { return kind == Kind::mark && text == mark; }
};

/// The tokens, with each `include "file"` replaced by that file's, and then an end. An included file is looked for in
/// the current folder, beside the file that includes it, and in `folders`.
std::vector<Token> tokenize(const SourceText& text, const std::vector<std::string>& folders);

/// A file of the standard library.
SourceText library_source(const std::string& name);

}  // namespace cntk::bs
