#pragma once

#include "brainscript/object.h"
#include "builder/builder.h"

namespace cntk::bs {

/// Evaluates expressions lazily, and adds the nodes that they make to a builder. After an error it is of no more use,
/// except to say whom to blame.
class Interpreter {
 public:
  Interpreter(NetworkBuilder& network_builder, std::vector<std::string> config_folders)
      : builder(network_builder), folders(std::move(config_folders)) {}

  /// Reads an expression, which lasts as long as the interpreter.
  Expr& read(const SourceText& text, const std::string& key);
  Object evaluate(const Expr& expr, const Scope* scope, const Path* path);
  const Object& force(Thunk* thunk, std::string_view name = "a value");
  Object apply(const Function& function, const std::vector<Thunk*>& positional, const Members& named, const Path* path);

  Thunk* delay(std::function<Object()> compute);
  Thunk* delay(const Expr& expr, const Scope* scope, const Path* path);
  Thunk* ready(Object value);
  const Path* extend(const Path* path, std::string_view name, std::optional<int64_t> index = {});
  std::string_view keep(std::string name) { return names_.emplace_back(std::move(name)); }
  Object make(Array array) { return {&arrays_.emplace_back(std::move(array))}; }
  Object make(Scope scope) { return {&scopes_.emplace_back(std::move(scope))}; }
  Object make(Function function) { return {&functions_.emplace_back(std::move(function))}; }
  Object make(Model model) { return {&models_.emplace_back(std::move(model))}; }

  /// Each of these fails, and says what it found, if the object is of another kind.
  double number(const Object& object) const { return as<double>(object, "a number"); }
  int64_t integer(const Object& object) const;
  bool flag(const Object& object) const { return as<bool>(object, "true or false"); }
  std::string text(const Object& object) const { return as<std::string>(object, "a text"); }
  const Array& array(const Object& object) const { return *as<const Array*>(object, "an array"); }
  const Scope& record(const Object& object) const { return *as<const Scope*>(object, "a record"); }
  const Function& function(const Object& object) const { return *as<const Function*>(object, "a function"); }
  const Model& model(const Object& object) const { return *as<const Model*>(object, "a network"); }
  int node(const Object& object) const { return as<NodeId>(object, "a node").index; }
  [[noreturn]] void reject(const Object& found, std::string_view expected) const;
  /// Such as "the number 3".
  std::string describe(const Object& object) const;

  /// The elements of an array and of those in it. Anything else is an array of one.
  std::vector<Object> flattened(const Object& object);

  /// The innermost of the user's expressions that is being evaluated; null if there is none.
  const Expr* blame() const { return blame_; }
  /// For a node that is made now.
  Origin origin(const Path* path) const;

  /// Runs `work` one level deeper, on behalf of `blamed`. An error leaves the blame where it arose.
  template <class Work>
  auto on_behalf_of(const Expr* blamed, const Work& work) {
    const Expr* outer = std::exchange(blame_, blamed);
    descend();
    auto result = work();
    --depth_;
    blame_ = outer;
    return result;
  }

  /// What the deepest recursion that is allowed may need.
  static constexpr size_t kStackBytes = size_t{512} << 20;

  NetworkBuilder& builder;
  /// Where to look for a file that is not in the current folder.
  const std::vector<std::string> folders;
  /// What the script printed, and warnings.
  std::vector<std::string> messages;

 private:
  template <class T>
  T as(const Object& object, std::string_view expected) const {
    if (!object.is<T>()) reject(object, expected);
    return std::get<T>(object.held);
  }

  void descend();
  Object evaluate_here(const Expr& expr, const Scope* scope, const Path* path);
  Object look_up(const std::string& name, const Scope* scope, bool is_member);
  Object choose(const Expr& expr, const Scope* scope, const Path* path);
  Object close_over(const Expr& expr, const Scope* scope, const Path* path);
  Object call(const Expr& expr, const Scope* scope, const Path* path);
  Object make_record(const Expr& expr, const Scope* scope, const Path* path);
  Object member(const Expr& expr, const Scope* scope, const Path* path);
  Object make_list(const Expr& expr, const Scope* scope, const Path* path);
  Object make_array(const Expr& expr, const Scope* scope, const Path* path);
  Object element(const Expr& expr, const Scope* scope, const Path* path);
  Object construct(const Expr& expr, const Scope* scope, const Path* path);
  Object primitive(const Expr& expr, const Scope* scope, const Path* path);
  Members delay_named(const Expr& expr, const Scope* scope, const Path* path);

  std::deque<Expr> expressions_;
  std::deque<std::string> names_;
  std::deque<Path> paths_;
  std::deque<Thunk> thunks_;
  std::deque<Array> arrays_;
  std::deque<Scope> scopes_;
  std::deque<Function> functions_;
  std::deque<Model> models_;
  const Expr* blame_ = nullptr;
  int depth_ = 0;
};

}  // namespace cntk::bs
