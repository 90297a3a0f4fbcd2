#pragma once

#include <deque>
#include <variant>

#include "ndl/functions.h"

namespace cntk::ndl {

/// Turns NDL's statements into nodes. Names ignore case, and may be used before they are defined.
class Evaluator {
 public:
  /// Finds a node that no statement has defined.
  using Outside = std::function<std::optional<int>(const std::string& name)>;

  Evaluator(NetworkBuilder& builder, std::vector<std::string>& warnings, Outside outside = {})
      : builder_(builder), warnings_(warnings), outside_(std::move(outside)) {}

  /// Takes only the macros.
  void define_macros(const Script& script);
  /// Runs statements, which see those of earlier calls. Gives the nodes that they tag, and then all that they make.
  std::vector<int> run(const Script& script);

 private:
  struct Frame;
  class CallArguments;

  /// A constant, a node, a list or a call of a macro.
  struct Result {
    std::variant<std::string, int, std::vector<Result>, Frame*> held;
  };
  struct Symbol {
    const Term* term;
    Frame* scope;
    std::string node_name;
    std::optional<Result> result;
    bool running = false;
  };
  /// The top level, or one call of a macro.
  struct Frame {
    std::string prefix;
    std::map<std::string, Symbol> symbols;
    Symbol* result = nullptr;
    /// The call at the top level that has led here. It is what the user has to mend, as a rule.
    const Term* caller = nullptr;
  };

  template <class Work>
  auto located_in(const Frame& frame, const SourcePlace& place, const Work& work);
  static const SourcePlace& place_of(const Term& term, const Frame& frame) {
    return (frame.caller != nullptr ? *frame.caller : term).place;
  }

  void declare(const Script& script, Frame& frame);
  Result force(Symbol& symbol);
  Result evaluate(const Term& term, Frame& frame, const std::string& name);
  std::optional<Result> look_up(const std::string& name, Frame& frame);
  Result call_macro(const Statement& macro, const Term& call, Frame& frame, const std::string& name);
  Result call(const Term& term, Frame& frame, const std::string& name);
  Result plain(Result result);
  int node_of(const Term& term, Frame& frame);
  void tag(int node, const std::string& group);
  void tag_list(const Statement& statement);
  std::string unnamed(const Frame& frame) { return format("{}unnamed{}", frame.prefix, ++unnamed_); }

  NetworkBuilder& builder_;
  std::vector<std::string>& warnings_;
  Outside outside_;
  std::deque<Script> scripts_;
  std::map<std::string, const Statement*> macros_;
  std::deque<Frame> frames_{1};
  std::vector<int> tagged_;
  std::vector<int> made_;
  int unnamed_ = 0;
  int depth_ = 0;
};

}  // namespace cntk::ndl
