#pragma once

#include <map>

#include "builder/builder.h"
#include "ndl/syntax.h"

namespace cntk::ndl {

/// The arguments of a call, which are evaluated only when they are asked for.
class Arguments {
 public:
  virtual ~Arguments() = default;
  virtual bool is_node(const Term& argument) const = 0;
  /// A constant, or the constants of a list.
  virtual std::vector<std::string> constants(const Term& argument) const = 0;
  /// It may be called later, for a delay.
  virtual std::function<std::vector<int>()> nodes(std::vector<const Term*> arguments) const = 0;
  virtual void warn(const Term& argument, const std::string& message) const = 0;
};

/// Adds the node for a call of one of NDL's own functions. Their names ignore case. It leaves the option `tag` alone.
int call_function(NetworkBuilder& builder, const Origin& origin, const Term& call, const Arguments& arguments);

std::vector<std::string> function_names();

/// Each fails unless the text is one.
double as_number(const std::string& text);
bool as_flag(const std::string& text);

}  // namespace cntk::ndl
