// Copying a graph, and changing one in place.
#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "builder/shape_inference.h"
#include "formats/cntk/translate_onnx.h"
#include "functions/cycles.h"
#include "functions/shape_inference.h"

namespace cntk::functions {
namespace {

using VariableMap = std::unordered_map<const Variable*, VariablePtr>;

class Cloner {
 public:
  Cloner(CloneMethod method, const Substitutions& substitutions) : method_(method) {
    VariableList replacements;
    for (const auto& [original, replacement] : substitutions) {
      given_[original.get()] = replacement;
      if (replacement->owner != nullptr) replacements.push_back(replacement);
    }
    // A copy of an input that a replacement reads too would have to be fed twice.
    for (const VariablePtr& leaf : leaves_behind(replacements)) {
      if (!leaf->has_value()) copies_[leaf.get()] = leaf;
    }
  }

  FunctionPtr clone(const FunctionPtr& root) {
    Level level;
    const FunctionPtr copy = copy_graph(root, level);
    infer_types(level.functions);
    // Where the graph does not tell the shape of a state, it is the original's.
    bool hinted = false;
    for (const auto& [state, shape] : states_) {
      if (state->type.shape || !state->type.axes) continue;
      state->type.shape = shape;
      hinted = true;
    }
    if (hinted) infer_types(level.functions);
    return copy;
  }

 private:
  /// The top of the graph, or the body of a block.
  struct Level {
    Level* outer = nullptr;
    Function* block = nullptr;
    VariableList formals;
    std::vector<FunctionPtr> functions;
  };

  /// A block reads all but parameters and constants through its arguments.
  static VariablePtr reach(const VariablePtr& outside, Level& level) {
    if (level.outer == nullptr || outside->has_value()) return outside;
    level.block->operands.push_back(reach(outside, *level.outer));
    return level.formals.emplace_back(make_placeholder({}, outside->name));
  }

  VariablePtr copy_of(const VariablePtr& original, Level& level) {
    if (const auto given = given_.find(original.get()); given != given_.end()) return reach(given->second, level);
    if (original->has_value() && method_ == CloneMethod::share) return original;
    VariablePtr& copy = copies_[original.get()];
    const bool freezes = original->has_value() && method_ == CloneMethod::freeze;
    if (!copy) copy = original->copy_as(freezes ? Variable::Kind::constant : original->kind);
    return copy;
  }

  FunctionPtr blank_copy(const Function& original) {
    FunctionPtr copy;
    if (original.user) {
      VariableList stand_ins;
      for (const VariablePtr& operand : original.operands) stand_ins.push_back(make_placeholder(operand->type));
      copy = original.user->clone(stand_ins);
      copy->operands.clear();
    } else {
      copy = std::make_shared<Function>(original.operation, VariableList{}, original.attributes, original.name);
    }
    copy->add_results(original.results.size());
    if (is_onnx(original.operation)) {
      if (method_ == CloneMethod::freeze) copy->attributes.set("frozen", true);
      for (Variable& result : copy->results) result.name = original.results[result.position].name;
    }
    for (const VariablePtr& output : copy->outputs()) copies_[&original.results.at(output->position)] = output;
    if (is_delay({.operation = original.operation}) && original.results[0].type.shape)
      states_.emplace_back(copy->output(), original.results[0].type.shape);
    return copy;
  }

  FunctionPtr copy_graph(const FunctionPtr& root, Level& level) {
    const auto is_given = [&](const Variable& variable) { return given_.contains(&variable); };
    std::vector<FunctionPtr> originals = functions_behind(root->outputs(), is_given);
    for (const FunctionPtr& original : originals) level.functions.push_back(blank_copy(*original));
    for (size_t i = 0; i < originals.size(); ++i) {
      Function& copy = *level.functions[i];
      for (const VariablePtr& operand : originals[i]->operands) copy.operands.push_back(copy_of(operand, level));
      if (!originals[i]->body) continue;
      Level inner{&level, &copy};
      for (const VariablePtr& formal : originals[i]->formals)
        copies_[formal.get()] = inner.formals.emplace_back(make_placeholder({}, formal->name));
      const FunctionPtr body = copy_graph(originals[i]->body, inner);
      copy.set_body(body, inner.formals);
    }
    watch_for_cycles(level.functions);

    VariableList outputs;
    for (const VariablePtr& output : root->outputs()) outputs.push_back(copy_of(output, level));
    Function* owner = outputs.empty() ? nullptr : outputs[0]->owner;
    if (root->operation != "Combine" && owner != nullptr && owner->outputs() == outputs)
      return owner->shared_from_this();
    return make_function("Combine", outputs, root->operation == "Combine" ? root->attributes : Attributes{},
                         root->name);
  }

  CloneMethod method_;
  VariableMap given_;
  VariableMap copies_;
  std::vector<std::pair<VariablePtr, std::optional<Ints>>> states_;
};

}  // namespace

FunctionPtr clone(const FunctionPtr& root, CloneMethod method, const Substitutions& substitutions) {
  return Cloner(method, substitutions).clone(root);
}

void replace_placeholders(const FunctionPtr& root, const Substitutions& substitutions) {
  const VariableList leaves = leaves_behind(root->outputs());
  VariableMap replacements;
  for (const auto& [placeholder, replacement] : substitutions) {
    if (placeholder->kind != Variable::Kind::placeholder || std::ranges::count(leaves, placeholder) == 0)
      fail("{} is not a placeholder of this function", placeholder->shown());
    replacements[placeholder.get()] = replacement;
    if (!replacement->type.shape) replacement->type.shape = placeholder->type.shape;
    if (!replacement->type.axes) replacement->type.axes = placeholder->type.axes;
  }
  std::vector<FunctionPtr> functions = functions_behind(root->outputs());
  functions.push_back(root);
  for (const FunctionPtr& function : functions) {
    for (VariablePtr& operand : function->operands) {
      if (replacements.contains(operand.get())) operand = replacements.at(operand.get());
    }
    if (function == root) break;
  }
  functions = functions_behind(root->outputs());
  watch_for_cycles(functions);
  infer_types(functions);
}

}  // namespace cntk::functions
