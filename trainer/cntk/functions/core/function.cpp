#include "functions/function.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "functions/shape_inference.h"

namespace cntk::functions {
namespace {

/// Depth first and without recursion: a network may be very deep.
void walk(const VariableList& outputs, const std::function<VariableList(const Function&)>& inputs_of,
          const std::function<bool(const VariablePtr&)>& enters, const std::function<void(Function&)>& leave) {
  struct Visit {
    Function* function;
    VariableList inputs;
    size_t next = 0;
  };
  std::unordered_set<const Function*> seen;
  std::vector<Visit> path{{nullptr, outputs}};
  while (!path.empty()) {
    Visit& visit = path.back();
    if (visit.next == visit.inputs.size()) {
      if (visit.function != nullptr) leave(*visit.function);
      path.pop_back();
    } else if (const VariablePtr input = visit.inputs[visit.next++];
               enters(input) && input->owner != nullptr && seen.insert(input->owner).second) {
      path.push_back({input->owner, inputs_of(*input->owner)});
    }
  }
}

size_t count_outputs(const std::string& operation, const Attributes& attributes) {
  if (operation == "Combine") return 0;
  const bool has_mask = operation == "UnpackSequence" && !attributes.flag("sequenceUnpackSuppressMaskOutput");
  return operation == "TopK" || has_mask ? 2 : 1;
}

}  // namespace

Function::Function(std::string of_operation, VariableList on_operands, Attributes with_attributes, std::string called,
                   std::string identifier)
    : operation(std::move(of_operation)),
      operands(std::move(on_operands)),
      attributes(std::move(with_attributes)),
      name(std::move(called)),
      uid(identifier.empty() ? new_uid(operation) : std::move(identifier)) {}

// Releasing a long chain recursively would overflow the stack, so the outermost destructor does it for the others.
Function::~Function() {
  thread_local std::vector<VariableList>* orphans = nullptr;
  if (orphans != nullptr) {
    orphans->push_back(std::move(operands));
    return;
  }
  std::vector<VariableList> pending;
  orphans = &pending;
  operands.clear();
  while (!pending.empty()) {
    const VariableList released = std::move(pending.back());
    pending.pop_back();
  }
  orphans = nullptr;
}

VariableList Function::outputs() {
  if (operation == "Combine") return operands;
  VariableList all;
  for (Variable& result : results) all.emplace_back(shared_from_this(), &result);
  return all;
}

VariablePtr Function::output() {
  const VariableList all = outputs();
  if (all.size() != 1) fail("{} has {} outputs, where one is needed", quote(name.empty() ? uid : name), all.size());
  return all[0];
}

VariableList Function::inputs(bool python_order) const {
  VariableList all = body ? leaves_behind(body->outputs()) : VariableList{};
  std::erase_if(all, [](const VariablePtr& leaf) { return !leaf->has_value(); });
  all.insert(all.end(), operands.begin(), operands.end());
  if (python_order && (operation == "Times" || operation == "TransposeTimes" || operation == "Gather"))
    std::ranges::reverse(all);
  return all;
}

void Function::set_name(const std::string& new_name) {
  name = new_name;
  for (Variable& result : results) result.name = name;
}

void Function::set_attribute(const std::string& key, Attribute value) {
  attributes.set(key, std::move(value));
  ++revision;
}

void Function::add_results(size_t count) {
  while (results.size() < count) {
    Variable& result =
        results.emplace_back(Variable::Kind::output, VariableType{}, name, format("{}_Output_{}", uid, results.size()));
    result.owner = this;
    result.position = results.size() - 1;
  }
}

void Function::set_body(FunctionPtr root, VariableList placeholders) {
  body = std::move(root);
  formals = std::move(placeholders);
  for (size_t i = 0; i < formals.size(); ++i) {
    formals[i]->block = weak_from_this();
    formals[i]->position = i;
  }
  add_results(body->outputs().size());
}

FunctionPtr make_function(const std::string& operation, VariableList operands, Attributes attributes,
                          const std::string& name) {
  const size_t count = count_outputs(operation, attributes);
  auto function = std::make_shared<Function>(operation, std::move(operands), std::move(attributes), name);
  function->add_results(count);
  infer_types({function});
  return function;
}

FunctionPtr make_block(FunctionPtr body, const Substitutions& arguments, const std::string& operation,
                       const std::string& name, Attributes attributes) {
  VariableList formals;
  VariableList operands;
  Substitutions renewed;
  for (const auto& [formal, actual] : arguments) {
    if (formal->kind != Variable::Kind::placeholder)
      fail("the argument {} of a block must be a placeholder", formal->shown());
    if (std::ranges::count(formals, formal) != 0) fail("the argument {} of a block is given twice", formal->shown());
    formals.push_back(formal);
    operands.push_back(actual);
  }
  for (const VariablePtr& leaf : leaves_behind(body->outputs())) {
    if (!leaf->has_value() && std::ranges::count(formals, leaf) == 0)
      fail("the block {} reads {}, which is not among its arguments", quote(operation), leaf->shown());
  }
  // A body belongs to one block.
  if (std::ranges::any_of(formals, [](const VariablePtr& formal) { return formal->actual() != nullptr; })) {
    for (VariablePtr& formal : formals)
      formal = renewed.emplace_back(formal, make_placeholder({}, formal->name)).second;
    body = clone(body, CloneMethod::share, renewed);
  }
  attributes.set("block", operation);
  auto block = std::make_shared<Function>("Block", std::move(operands), std::move(attributes), name);
  block->set_body(std::move(body), std::move(formals));
  infer_types({block});
  return block;
}

std::vector<FunctionPtr> functions_behind(const VariableList& outputs,
                                          const std::function<bool(const Variable&)>& stops) {
  std::vector<FunctionPtr> found;
  walk(
      outputs, [](const Function& function) { return function.operands; },
      [&](const VariablePtr& variable) { return !stops || !stops(*variable); },
      [&](Function& function) { found.push_back(function.shared_from_this()); });
  return found;
}

VariableList leaves_behind(const VariableList& outputs, bool python_order) {
  VariableList found;
  std::unordered_set<const Variable*> seen;
  const auto note = [&](const VariablePtr& variable) {
    if (variable->owner == nullptr && seen.insert(variable.get()).second) found.push_back(variable);
    return true;
  };
  walk(outputs, [&](const Function& function) { return function.inputs(python_order); }, note, [](Function&) {});
  return found;
}

}  // namespace cntk::functions
