#pragma once

#include "brainscript/interpreter.h"

/// Operators work on numbers, texts and flags; with a node for an operand, they make a node.
namespace cntk::bs {

Object evaluate_unary(Interpreter& interpreter, const Expr& expr, const Scope* scope, const Path* path);
Object evaluate_binary(Interpreter& interpreter, const Expr& expr, const Scope* scope, const Path* path);

/// Fails if a script makes a text this long.
void check_text_size(size_t characters);

}  // namespace cntk::bs
