#pragma once

#include <functional>
#include <map>
#include <optional>
#include <variant>

#include "brainscript/parser.h"
#include "formats/cntk/network.h"

/// The values of BrainScript. Scopes refer to each other in cycles, so the Interpreter owns whatever a pointer here
/// points to.
namespace cntk::bs {

struct Thunk;
struct Function;

/// The members, arguments and indices through which an expression was reached. A node is named after it.
struct Path {
  const Path* parent;
  std::string_view name;
  std::optional<int64_t> index;
  int depth;
};

using Members = std::map<std::string_view, Thunk*>;

/// A record, or the arguments of a call.
struct Scope {
  const Scope* parent;
  Members members;

  /// Looks in the enclosing scopes too; null if none has it.
  Thunk* find(std::string_view name) const;
};

struct Array {
  int64_t first = 0;
  std::vector<Thunk*> elements;
};

/// An index into the NetworkBuilder.
struct NodeId {
  int index;
  bool operator==(const NodeId&) const = default;
};

struct Model {
  std::vector<int> roots;
  /// All that is behind the roots; and a node for each with only the names that it had when the model was made.
  std::vector<int> nodes;
  Network names;
};

struct Object {
  std::variant<double, bool, std::string, NodeId, const Array*, const Scope*, const Function*, const Model*> held;
  /// The user's expression that first gave it, if any.
  const Expr* written = nullptr;

  template <class T>
  bool is() const {
    return std::holds_alternative<T>(held);
  }
};

/// A value that is computed when it is first needed.
struct Thunk {
  std::function<Object()> compute;
  /// The user's expression that errors are laid to.
  const Expr* blame = nullptr;
  /// What it evaluates, if that is just an expression.
  const Expr* definition = nullptr;
  std::optional<Object> value;
  bool running = false;
  size_t serial = 0;  ///< a record's members are made in the order of their definitions
};

struct Function {
  std::string_view name;
  std::vector<std::string_view> parameters;
  Members defaults;
  std::function<Object(Members arguments, const Path* path)> body;
  /// As for a Thunk. A layer's errors belong to the line that made it, rather than to the one that applies it.
  const Expr* blame = nullptr;
  /// The library's functions all take `tag` and `precision`.
  bool built_in = true;
};

}  // namespace cntk::bs
