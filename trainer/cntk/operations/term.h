#pragma once

// What the operations are written with.

#include <map>

#include "base/error.h"
#include "formats/cntk/network.h"
#include "operations/operations.h"

namespace cntk::operations {

using functions::FunctionPtr;
using functions::VariableList;
using functions::VariablePtr;

/// An operand in a formula: a variable, or a number, which takes the type of what it is combined with.
struct Term {
  // NOLINTBEGIN(google-explicit-constructor)
  Term(VariablePtr held) : variable(std::move(held)) {}
  Term(const FunctionPtr& function) : variable(function->output()) {}
  Term(double value) : number(value) {}
  Term(int value) : number(value) {}
  // NOLINTEND(google-explicit-constructor)

  VariablePtr variable;
  double number = 0;
};
using Terms = std::vector<Term>;

VariableList variables_of(const Terms& terms);

/// Any operation of the table.
FunctionPtr op(const std::string& operation, const Terms& operands, Attributes settings = {},
               const std::string& name = {});
FunctionPtr primitive(const std::string& operation, const Terms& operands, Attributes attributes = {},
                      const std::string& name = {});

inline Term operator+(const Term& a, const Term& b) { return op("Plus", {a, b}); }
inline Term operator-(const Term& a, const Term& b) { return op("Minus", {a, b}); }
inline Term operator*(const Term& a, const Term& b) { return op("ElementTimes", {a, b}); }
inline Term operator/(const Term& a, const Term& b) { return op("ElementDivide", {a, b}); }

/// `kind` is such as "Sum". The axes stay, with a size of 1, unless they stand for all.
Term reduce(const std::string& kind, const Term& x, const Ints& axes, bool keeps_axes = true);
Term reshape(const Term& x, const Ints& shape, int64_t begin = 0, int64_t end = special_axis::kEnd);
Term swap_axes(const Term& x, int64_t first, int64_t second);
/// Column-major. Fails while it is not known.
Ints shape_of(const Term& x);

/// One use of an operation.
struct Call {
  const Term& operator[](size_t position) const;

  FunctionPtr primitive(const std::string& operation) const {
    return operations::primitive(operation, operands, settings, name);
  }
  /// `formula` is given stand-ins for the operands. The block keeps the settings, as a record.
  FunctionPtr block(const std::string& operation, const std::function<Term(const Call&)>& formula) const;
  FunctionPtr block_of_several(const std::string& operation, const std::function<FunctionPtr(const Call&)>& body) const;

  Terms operands;
  Attributes settings;
  std::string name;
};

using Operation = std::function<FunctionPtr(const Call&)>;
using Table = std::map<std::string, Operation>;

Operation as_primitive(const std::string& operation);
Operation as_block(const std::string& operation, const std::function<Term(const Call&)>& formula);

Table elementwise_operations();
Table reduction_operations();
Table shape_operations();
Table layer_operations();
Table sequence_operations();
Table criterion_operations();

}  // namespace cntk::operations
