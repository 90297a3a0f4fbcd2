#pragma once

// What cntk_variable_create() makes. Shapes and axes are row-major here, and column-major in a function's attributes.

#include "functions/function.h"
#include "settings.h"

namespace cntk::functions {

/// Errors name the operation.
VariablePtr create_variable(const std::string& operation, const VariableList& operands, const Settings& settings);

struct Recipe {
  static constexpr int kOneOrMore = -1;

  std::string_view name;
  int operands;
  std::function<VariablePtr(const VariableList& operands, const Settings& settings)> make;
};

/// Leaves, and what makes parameters of its own.
std::vector<Recipe> layer_recipes();
std::vector<Recipe> criterion_recipes();

VariablePtr primitive(const std::string& operation, VariableList operands, Attributes attributes = {});
/// A constant, which takes the type of what it is combined with.
VariablePtr filled(double value);
/// `kind` is CNTK's name, such as "Sum", and the axes are those of an attribute.
VariablePtr reduced(const VariablePtr& x, const std::string& kind, const Ints& axes, bool keeps_axes = false);
/// Fails unless it is known.
Ints sample_of(const VariablePtr& x);
/// The strides and padding of a window over the last axes of a sample, and a first axis that is `channels` deep.
Attributes window_attributes(const VariablePtr& x, const Settings& settings, const Ints& strides, int64_t channels);

}  // namespace cntk::functions
