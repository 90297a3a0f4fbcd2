#pragma once

#include "config/config.h"

/// The syntax that NDL and MEL share.
namespace cntk::ndl {

struct Statement;

struct Term {
  enum class Kind {
    word,   ///< a number, a name or a path
    text,   ///< in quotes
    call,   ///< of `text`, with `parts`
    list,   ///< of `parts`
    block,  ///< of `statements`
  };

  Kind kind;
  SourcePlace place;
  std::string text;
  /// For an argument that is written `option=value`.
  std::string option;
  std::vector<Term> parts;
  std::vector<Statement> statements;

  /// The parts that are not options.
  std::vector<const Term*> operands() const;
  /// Ignores case. Null if there is none.
  const Term* find_option(std::string_view name) const;
};

/// `name = value`, the macro `name (parameters) = value`, or a call without a name.
struct Statement {
  SourcePlace place;
  std::string name;
  bool is_macro = false;
  std::vector<std::string> parameters;
  Term value;
};

using Script = std::vector<Statement>;

/// The text has no comments or variables left.
Script parse(const SourceText& text);

/// A file, in which `config` gives the $variables$ their values.
Script read_script(const std::string& path, const Config& config);

/// The statements of the sections that `names` lists, as in a:b.
Script sections_of(const Script& file, const std::vector<std::string>& names, const SourcePlace& asked);
/// The sections that a statement such as `run = a:b` lists; none if there is no such statement.
std::vector<std::string> listed_sections(const Script& file, std::string_view key);

bool same_name(std::string_view a, std::string_view b);

}  // namespace cntk::ndl
