#include <algorithm>

#include "base/text.h"
#include "operations/term.h"

namespace cntk::operations {
namespace {

const Table& table() {
  static const Table all = [] {
    Table joined;
    for (Table part : {elementwise_operations(), reduction_operations(), shape_operations(), layer_operations(),
                       sequence_operations(), criterion_operations()})
      joined.merge(part);
    return joined;
  }();
  return all;
}

std::optional<DType> widest_type(const Terms& terms) {
  for (const DType dtype : {DType::f64, DType::f32, DType::f16}) {
    if (std::ranges::any_of(terms,
                            [&](const Term& term) { return term.variable && term.variable->type.dtype == dtype; }))
      return dtype;
  }
  return std::nullopt;
}

}  // namespace

FunctionPtr apply(const std::string& operation, VariableList operands, Attributes settings, const std::string& name) {
  if (settings.integer_or("rngSeed", 0) < 0) settings.set("rngSeed", static_cast<int64_t>(functions::next_seed()));
  return op(operation, {std::make_move_iterator(operands.begin()), std::make_move_iterator(operands.end())},
            std::move(settings), name);
}

std::vector<std::string> names() {
  std::vector<std::string> all;
  for (const auto& [name, operation] : table()) all.push_back(name);
  return all;
}

FunctionPtr op(const std::string& operation, const Terms& operands, Attributes settings, const std::string& name) {
  const auto found = table().find(operation);
  if (found == table().end())
    fail("there is no operation {}; the nearest are {}", quote(operation), nearest_names(operation, names()));
  return found->second({operands, std::move(settings), name});
}

VariableList variables_of(const Terms& terms) {
  VariableList all;
  for (const Term& term : terms) {
    all.push_back(term.variable ? term.variable
                                : make_leaf(functions::Variable::Kind::constant, {}, widest_type(terms),
                                            {.kind = "fixedValue", .value = term.number}));
  }
  return all;
}

FunctionPtr primitive(const std::string& operation, const Terms& operands, Attributes attributes,
                      const std::string& name) {
  return make_function(operation, variables_of(operands), std::move(attributes), name);
}

Ints shape_of(const Term& x) {
  const std::optional<Ints>& shape = x.variable->type.shape;
  if (!shape) fail("the shape of {} is needed, but is not known yet", x.variable->shown());
  return {shape->rbegin(), shape->rend()};
}

const Term& Call::operator[](size_t position) const {
  if (position >= operands.size()) fail("{} operands are too few", operands.size());
  return operands[position];
}

FunctionPtr Call::block(const std::string& operation, const std::function<Term(const Call&)>& formula) const {
  return block_of_several(operation,
                          [&](const Call& inner) { return formula(inner).variable->owner->shared_from_this(); });
}

FunctionPtr Call::block_of_several(const std::string& operation,
                                   const std::function<FunctionPtr(const Call&)>& body) const {
  functions::Substitutions arguments;
  Call inner{.settings = settings};
  for (const VariablePtr& actual : variables_of(operands)) {
    functions::VariableType type = actual->type;
    type.needs_gradient = false;
    inner.operands.emplace_back(arguments.emplace_back(make_placeholder(type, actual->name), actual).first);
  }
  return make_block(body(inner), arguments, operation, name, settings);
}

Operation as_primitive(const std::string& operation) {
  return [operation](const Call& call) { return call.primitive(operation); };
}

Operation as_block(const std::string& operation, const std::function<Term(const Call&)>& formula) {
  return [operation, formula](const Call& call) { return call.block(operation, formula); };
}

}  // namespace cntk::operations
