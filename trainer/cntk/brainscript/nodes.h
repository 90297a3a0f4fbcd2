#pragma once

#include "brainscript/interpreter.h"

/// Nodes as a script sees them. Wherever an operand is expected, a number or a flag becomes a constant.
namespace cntk::bs {

/// A node of one of V1's types, from a thunk of its operands, which may be in nested arrays.
Object add_node(Interpreter& interpreter, const std::string& type, Thunk* operands, const Scope& settings,
                const Path* path);
/// A node without settings, in the terms of NetworkNode.
Object add_operation(Interpreter& interpreter, std::string_view operation, const std::vector<Object>& operands,
                     const Path* path);
int as_node(Interpreter& interpreter, const Object& operand, const Path* path);

/// `tags` is a text or several; an empty one is none.
void add_tags(Interpreter& interpreter, const Object& node, const Object& tags);

/// name, operation, dim, dims or inputs.
Object member_of_node(Interpreter& interpreter, int node, const std::string& name);

/// The file in the current folder or, failing that, beside the script or the config; empty if there is none.
std::string locate_file(const Interpreter& interpreter, const std::string& path);

}  // namespace cntk::bs
