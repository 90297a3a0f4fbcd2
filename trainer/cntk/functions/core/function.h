#pragma once

#include <deque>

#include "functions/variable.h"
#include "graph/attributes.h"

namespace cntk::functions {

using FunctionPtr = std::shared_ptr<Function>;
using Substitutions = std::vector<std::pair<VariablePtr, VariablePtr>>;

/// What a user-defined function does while graphs are built. Its computing is the attribute "code".
class UserCode {
 public:
  virtual ~UserCode() = default;

  /// Outputs with the types and names that the function's operands now imply.
  virtual VariableList infer() = 0;
  /// A new function of the same kind on other operands.
  virtual FunctionPtr clone(const VariableList& operands) = 0;
  /// Makes the code that of another function, which takes the place of its own.
  virtual void move_to(const FunctionPtr& function) = 0;
  /// The functions that only the code has some reference to, once for each, if nothing but its function holds the code.
  virtual std::vector<Function*> own_references() const { return {}; }
  /// What a file must hold for the function to be made again.
  virtual Attributes saved() = 0;
};

/// One operation on variables. It also stands for the graph behind it, as a composite function did in CNTK.
///
/// Operations, attributes and the order of operands are those of NetworkNode, and two more: the outputs of a "Combine"
/// are its operands, and those of a "Block" are its body's.
class Function : public std::enable_shared_from_this<Function> {
 public:
  /// The functions below make one that is ready for use. This one has no results yet.
  Function(std::string of_operation, VariableList on_operands, Attributes with_attributes, std::string called,
           std::string identifier = {});
  Function(const Function&) = delete;
  Function& operator=(const Function&) = delete;
  ~Function();

  VariableList outputs();
  /// Fails unless there is just one.
  VariablePtr output();
  /// The operands, after the parameters and constants inside a block. Python shows a product's the other way round.
  VariableList inputs(bool python_order) const;

  void set_name(const std::string& new_name);
  void set_attribute(const std::string& key, Attribute value);
  void add_results(size_t count);
  /// Makes it a block, whose operands the placeholders stand for.
  void set_body(FunctionPtr root, VariableList placeholders);

  const std::string operation;
  VariableList operands;
  Attributes attributes;
  std::string name;
  std::string uid;
  uint64_t revision = 0;           ///< rises with each set_attribute()
  std::atomic<int64_t> calls = 0;  ///< for Goal
  std::deque<Variable> results;
  FunctionPtr body;
  VariableList formals;
  std::shared_ptr<UserCode> user;
};

/// Infers the outputs' types, and the sizes that parameters among the operands leave open.
FunctionPtr make_function(const std::string& operation, VariableList operands, Attributes attributes = {},
                          const std::string& name = {});
/// `arguments` pairs each placeholder of the body with what it stands for.
FunctionPtr make_block(FunctionPtr body, const Substitutions& arguments, const std::string& operation,
                       const std::string& name = {}, Attributes attributes = {});

/// The functions that compute `outputs`, each after those that it reads, as far as recurrences allow. It does not look
/// into blocks, nor behind a variable for which `stops` is true.
std::vector<FunctionPtr> functions_behind(const VariableList& outputs,
                                          const std::function<bool(const Variable&)>& stops = {});
/// The inputs, placeholders, parameters and constants behind `outputs`, depth first.
VariableList leaves_behind(const VariableList& outputs, bool python_order = false);

enum class CloneMethod { share, clone, freeze };

/// A copy of the graph. What it substitutes is used as it is; the other inputs and placeholders are copied.
FunctionPtr clone(const FunctionPtr& root, CloneMethod method, const Substitutions& substitutions = {});
/// Changes the graph in place, which is how a recurrence is closed.
void replace_placeholders(const FunctionPtr& root, const Substitutions& substitutions);

}  // namespace cntk::functions
