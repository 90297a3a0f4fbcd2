#pragma once

#include "brainscript/interpreter.h"

namespace cntk::bs {

/// A call of a library function whose body is `native`. The library declares its parameters.
struct Call {
  const Object& operator[](std::string_view parameter) const {
    return interpreter.force(arguments.find(parameter), parameter);
  }
  std::string text(std::string_view parameter) const { return interpreter.text((*this)[parameter]); }
  int64_t integer(std::string_view parameter) const { return interpreter.integer((*this)[parameter]); }
  std::vector<Object> all(std::string_view parameter) const { return interpreter.flattened((*this)[parameter]); }

  Interpreter& interpreter;
  const Scope& arguments;
  const Path* path;
};

Object call_native(std::string_view name, const Call& call);

}  // namespace cntk::bs
